/*
 * What the built-in allocator keeps in one context. The host lays it out, and reads the counters.
 * `stats` is the allocator with a pool of no pages.
 */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_STATE_H
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_STATE_H

#include <stddef.h>
#include <stdint.h>

#include "cuda/check_kernels.h"
#include "summary/error_kinds.h"

#define GRANULE 16U
#define PAGE_BYTES 65536U
#define PAGE_GRANULES (PAGE_BYTES / GRANULE)
#define SIZE_CLASSES 44U
#define WORD_BITS 64U

/* No two blocks of CUDA's heap start within one such stretch. */
#define HEAP_BLOCK_SPACING 64U

enum counter {
    COUNT_MALLOCS,
    COUNT_FREES,
    COUNT_BYTES,
    COUNT_LIVE_BYTES,
    COUNT_PEAK_BYTES,
    COUNT_FAILED,
    COUNT_EMPTY, /* malloc(0) gave NULL, which is no failure */
    COUNT_FALLBACKS,
    COUNT_INVALID_FREES,
    COUNT_UNTRACKED, /* there was no room to note a block's size */
    COUNTERS,
};

/* Alone in its cache line, so that updates of different ones do not queue up. */
struct lone_word {
    uint64_t value;
    uint64_t padding[15];
};

struct page_books {
    uint64_t taken[PAGE_GRANULES / WORD_BITS]; /* a bit for each slot */
    uint8_t slack[PAGE_GRANULES];              /* by how much each slot exceeds its request */
};

struct pool {
    char *pages;
    struct page_books *books;
    uint32_t *states;
    uint64_t *offers;          /* for each class, a bit for each page that is partly used */
    uint64_t *offer_index;     /* for each class, a bit for each word of those that is not 0 */
    struct lone_word *tickets; /* for each class, how many slots of empty pages were asked for */
    uint32_t page_count;
    uint32_t page_mask; /* one less than a power of two that is at least page_count */
    uint32_t offer_words;
    uint32_t index_words;
};

/* ---- What `check` keeps besides ---- */

/* Each block has this much of a pattern before it, and at least as much after it. */
#define HEAP_EDGE GRANULE

/* So no two start within one such stretch. */
#define RECORD_SPACING (2 * HEAP_EDGE)
#define PAGE_RECORDS (PAGE_BYTES / RECORD_SPACING)

/* The pool's freed blocks wait in a ring for each doubling of their size, from 64 bytes. */
#define POOL_RINGS 11U

/* Those of CUDA's heap wait in one more ring, which stands for a quarter of that heap. A block
 * takes as many of its places as its bytes would fill, so the ring never holds more than that. */
#define FOREIGN_RING 1024U
#define FOREIGN_SHARE 4U

/* A block's record is one word, so that it changes at once. It is 0 where there is none. */
enum record_state {
    RECORD_LIVE = 1,
    RECORD_FREED,
    RECORD_BUSY, /* a thread is checking or painting it */
};

#define RECORD_STATE 3U
#define RECORD_ODD 4U       /* it starts in the second half of its stretch */
#define RECORD_MADE_SHIFT 3 /* these two are sites, and 0 until the launch has ended */
#define RECORD_FREED_SHIFT 18
#define RECORD_SIZE_SHIFT 33
#define UNKNOWN_SITE 0x7fffU

/* Of a block that came from CUDA's heap. */
struct foreign_block {
    uint64_t base, record;
};

/* The first error of one kind since the last sweep. */
struct heap_finding {
    uint64_t stage;
    struct check_report report;
};

struct heap_checks {
    uint64_t *records; /* of the pool's blocks, by address */
    struct foreign_block *foreign;
    uint64_t *rings;
    struct lone_word *ring_tickets;
    struct heap_finding *findings;
    struct lone_word *swept, *reported;
    struct check_report *mailbox;
    struct lone_word *foreign_held; /* how many freed blocks CUDA's heap has yet to get back */
    uint32_t place_bytes;           /* what one place of their ring stands for */
    uint32_t foreign_mask;
    uint32_t first_ring; /* its size, a power of two; each next has half */
};

struct allocator {
    struct pool pool;
    uint64_t *sizes; /* of the blocks that came from CUDA's heap */
    uint64_t sizes_mask;
    struct lone_word *counters;
    uint64_t *last_words; /* host memory: the counters as they were at the last failure */
    struct heap_checks checks;
};

/* Where in one zeroed stretch of memory each part lies. */
struct carving {
    uintptr_t next;
};

static inline void *carve(struct carving *memory, uint64_t bytes)
{
    uintptr_t start = memory->next;
    memory->next += bytes + -bytes % sizeof(struct lone_word);
    return (void *)start;
}

static inline uint64_t mask_for(uint64_t count)
{
    uint64_t mask = 0;
    while (mask + 1 < count)
        mask = mask * 2 + 1;
    return mask;
}

/* Returns the bytes that it takes. Those after the pages, which come first, must start as 0. */
static inline uint64_t allocator_lay_out(struct allocator *allocator, uintptr_t start,
                                         uint32_t page_count, uint64_t heap_bytes)
{
    struct carving memory = {start};
    struct pool *pool = &allocator->pool;
    pool->page_count = page_count;
    pool->page_mask = (uint32_t)mask_for(page_count);
    pool->offer_words = (page_count + WORD_BITS - 1) / WORD_BITS;
    pool->index_words = (pool->offer_words + WORD_BITS - 1) / WORD_BITS;
    pool->pages = (char *)carve(&memory, (uint64_t)page_count * PAGE_BYTES);
    pool->books = (struct page_books *)carve(&memory, page_count * sizeof *pool->books);
    pool->states = (uint32_t *)carve(&memory, page_count * sizeof *pool->states);
    pool->offers = (uint64_t *)carve(&memory, sizeof(uint64_t) * SIZE_CLASSES * pool->offer_words);
    pool->offer_index =
        (uint64_t *)carve(&memory, sizeof(uint64_t) * SIZE_CLASSES * pool->index_words);
    pool->tickets = (struct lone_word *)carve(&memory, SIZE_CLASSES * sizeof *pool->tickets);
    allocator->counters = (struct lone_word *)carve(&memory, COUNTERS * sizeof(struct lone_word));
    allocator->sizes_mask = mask_for(heap_bytes / HEAP_BLOCK_SPACING);
    allocator->sizes = (uint64_t *)carve(&memory, (allocator->sizes_mask + 1) * sizeof(uint64_t));
    return memory.next - start;
}

/* The same for `check`, which keeps no table of sizes. */
static inline uint64_t checked_allocator_lay_out(struct allocator *allocator, uintptr_t start,
                                                 uint32_t page_count, uint64_t heap_bytes)
{
    struct carving memory = {start + allocator_lay_out(allocator, start, page_count, 0)};
    struct heap_checks *checks = &allocator->checks;
    uint64_t most_foreign = heap_bytes / (PAGE_BYTES / 4) + FOREIGN_RING;
    checks->foreign_mask = (uint32_t)mask_for(most_foreign < 65536 ? most_foreign + 1024 : 65536);
    checks->first_ring = (uint32_t)mask_for(page_count < 2048 ? page_count * 16 + 1024 : 65536) + 1;
    checks->place_bytes = (uint32_t)(heap_bytes / FOREIGN_SHARE / FOREIGN_RING);
    checks->records = (uint64_t *)carve(&memory, sizeof(uint64_t) * PAGE_RECORDS * page_count);
    checks->foreign = (struct foreign_block *)carve(&memory, (checks->foreign_mask + 1)
                                                                 * sizeof *checks->foreign);
    checks->rings =
        (uint64_t *)carve(&memory, (2 * checks->first_ring + FOREIGN_RING) * sizeof(uint64_t));
    checks->ring_tickets =
        (struct lone_word *)carve(&memory, (POOL_RINGS + 1) * sizeof(struct lone_word));
    checks->findings =
        (struct heap_finding *)carve(&memory, MEMORY_ERROR_KINDS * sizeof *checks->findings);
    checks->foreign_held = (struct lone_word *)carve(&memory, sizeof(struct lone_word));
    checks->swept = (struct lone_word *)carve(&memory, sizeof(struct lone_word));
    checks->reported = (struct lone_word *)carve(&memory, sizeof(struct lone_word));
    return memory.next - start;
}

#endif
