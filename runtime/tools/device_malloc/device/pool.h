/*
 * The pool. A lane first reserves a slot in some page, together with the lanes that chose the same
 * page, and then marks one slot there as its own.
 *
 * It tries offered pages first. Failing those, it draws a ticket of its class. Tickets of one
 * page's worth lead to the same pages in the same order, so a burst fills each page to the brim,
 * and threads neither crowd one page nor take one each.
 */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_POOL_H
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_POOL_H

#include "pages.h"
#include "warp.h"

#define OFFERS_TRIED_FIRST 2U
#define OFFER_RETRY_INTERVAL 4U
#define MAX_ROUNDS 384U /* then the pool counts as full */
#define NO_SIZE UINT64_MAX

struct search {
    uint32_t kind;
    uint32_t page;
    uint32_t slot;   /* once reserved: where to begin looking */
    uint32_t run;    /* which page's worth its ticket is in */
    uint32_t probes; /* how many pages that has led to */
};

DEVICE uint32_t mix(uint32_t value)
{
    value = (value ^ value >> 16) * 0x9e3779b1U;
    value = (value ^ value >> 15) * 0x85ebca77U;
    return value ^ value >> 14;
}

DEVICE void draw_ticket(const struct pool *pool, uint32_t lanes, bool draws, struct search *search)
{
    if (!warp_ballot(lanes, draws))
        return;
    struct team team = team_up(lanes, draws ? search->kind : NO_KEY);
    uint64_t ticket = 0;
    if (draws && team.rank == 0)
        ticket = add64(&pool->tickets[search->kind].value, team.size);
    ticket = warp_shuffle(lanes, ticket, team.leader);
    if (draws)
        search->run = ((uint32_t)ticket + team.rank) / slots_of_class(search->kind);
}

/* An odd stride visits every page before any comes again. */
DEVICE uint32_t next_probe(const struct pool *pool, struct search *search)
{
    uint32_t start = mix(search->kind) + search->run;
    uint32_t stride = mix(start) | 1;
    uint32_t page = 0;
    do
        page = (start + stride * search->probes++) & pool->page_mask;
    while (page >= pool->page_count);
    return page;
}

/* Lanes stay together for the first offer. If it was too small, the offers are scraps:
 * they part. */
DEVICE void choose_page(const struct pool *pool, uint32_t lanes, bool pending, uint32_t round,
                        struct search *search)
{
    uint32_t seed = mix(warp_noise() + (round ? lane_id() * 0x10001U : 0));
    if (pending) {
        bool asks = round < OFFERS_TRIED_FIRST || round % OFFER_RETRY_INTERVAL == 0;
        search->page = asks ? find_offer(pool, search->kind, seed) : NO_PAGE;
    }
    bool probes = pending && search->page == NO_PAGE;
    draw_ticket(pool, lanes, probes && search->probes == 0, search);
    if (probes)
        search->page = next_probe(pool, search);
}

/* Whether this lane now holds a reservation in search->page. */
DEVICE bool reserve(const struct pool *pool, uint32_t lanes, bool pending, struct search *search)
{
    struct team team =
        team_up(lanes, pending ? search->page * SIZE_CLASSES + search->kind : NO_KEY);
    struct grant grant = {0, 0};
    if (pending && team.rank == 0)
        grant = reserve_slots(pool, search->kind, search->page, team.size);
    uint64_t both = warp_shuffle(lanes, (uint64_t)grant.first << 32 | grant.count, team.leader);
    if (pending)
        search->slot = (uint32_t)(both >> 32) + team.rank;
    return team.rank < (uint32_t)both;
}

DEVICE uint64_t slots_in_word(uint32_t slots, uint32_t word)
{
    return slots - word * WORD_BITS >= WORD_BITS ? UINT64_MAX : bit_of(slots) - 1;
}

/* The reservation means that a slot is free, so a lane loses one only to a lane that is done. */
DEVICE uint32_t take_slot(struct page_books *books, uint32_t slots, uint32_t slot)
{
    uint32_t words = (slots + WORD_BITS - 1) / WORD_BITS;
    uint32_t step = 1 + lane_id() * words / 32;
    for (;;) {
        uint32_t word = slot / WORD_BITS;
        uint64_t taken = or64(&books->taken[word], bit_of(slot));
        if (!(taken & bit_of(slot)))
            return slot;
        for (; !(~taken & slots_in_word(slots, word)); step = 1) {
            word = (word + step) % words;
            taken = load64(&books->taken[word]);
        }
        slot = word * WORD_BITS + pick_bit(~taken & slots_in_word(slots, word), lane_id() * 2);
    }
}

/* Classes above the first use at most half the slots, which leaves a second byte for each. */
DEVICE void note_slack(struct page_books *books, uint32_t kind, uint32_t slot, uint32_t slack)
{
    store8(&books->slack[slot], (uint8_t)slack);
    if (kind >= EVEN_CLASSES)
        store8(&books->slack[PAGE_GRANULES / 2 + slot], (uint8_t)(slack >> 8));
}

DEVICE uint32_t read_slack(const struct page_books *books, uint32_t kind, uint32_t slot)
{
    uint32_t high = kind >= EVEN_CLASSES ? load8(&books->slack[PAGE_GRANULES / 2 + slot]) : 0;
    return high << 8 | load8(&books->slack[slot]);
}

/* NULL for what the pool cannot serve. */
DEVICE_YIELDING void *pool_allocate(const struct pool *pool, uint32_t lanes, uint64_t size)
{
    bool suits = size > 0 && size <= PAGE_BYTES;
    struct search search = {suits ? class_of_size((uint32_t)size) : 0, NO_PAGE, 0, 0, 0};
    bool pending = suits;
    for (uint32_t round = 0; round < MAX_ROUNDS && warp_ballot(lanes, pending); round++) {
        choose_page(pool, lanes, pending, round, &search);
        pending &= !reserve(pool, lanes, pending, &search);
    }
    if (!suits || pending)
        return NULL;

    struct page_books *books = &pool->books[search.page];
    uint32_t slot = take_slot(books, slots_of_class(search.kind), search.slot);
    uint32_t slot_bytes = granules_of_class(search.kind) * GRANULE;
    /* Pairs with the fence of the thread that freed the slot. */
    fence();
    note_slack(books, search.kind, slot, slot_bytes - (uint32_t)size);
    return pool->pages + (uint64_t)search.page * PAGE_BYTES + slot * slot_bytes;
}

DEVICE bool pool_holds(const struct pool *pool, const void *pointer)
{
    return (uintptr_t)pointer - (uintptr_t)pool->pages < (uint64_t)pool->page_count * PAGE_BYTES;
}

/* The size that was asked for; NO_SIZE if no block starts there. */
DEVICE uint64_t give_up_slot(const struct pool *pool, uint32_t page, uint32_t offset)
{
    struct page_books *books = &pool->books[page];
    uint32_t kind = load32(&pool->states[page]) >> CLASS_SHIFT;
    uint32_t slot_bytes = granules_of_class(kind) * GRANULE;
    uint32_t slot = offset / slot_bytes;
    if (offset % slot_bytes != 0)
        return NO_SIZE;
    uint32_t size = slot_bytes - read_slack(books, kind, slot);
    fence();
    return and64(&books->taken[slot / WORD_BITS], ~bit_of(slot)) & bit_of(slot) ? size : NO_SIZE;
}

/* Returns as give_up_slot does, also for a pointer that lies elsewhere. */
DEVICE_YIELDING uint64_t pool_free(const struct pool *pool, uint32_t lanes, const void *pointer)
{
    uint64_t offset = (uintptr_t)pointer - (uintptr_t)pool->pages;
    uint32_t page = (uint32_t)(offset / PAGE_BYTES);
    uint64_t size = NO_SIZE;
    if (pool_holds(pool, pointer))
        size = give_up_slot(pool, page, (uint32_t)(offset % PAGE_BYTES));
    struct team team = team_up(lanes, size == NO_SIZE ? NO_KEY : page);
    if (size != NO_SIZE && team.rank == 0)
        release_slots(pool, page, team.size);
    return size;
}

#endif
