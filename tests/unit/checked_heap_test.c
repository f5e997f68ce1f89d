/* The device allocator `check`, on simulated warps. */
#include <string.h>

#include "simulated_warps.h"
#include "unit.h"

#define HEAP_BYTES (128U << 20)

static size_t heap_blocks, heap_room;

static void *original_malloc(size_t size)
{
    return heap_blocks < heap_room ? (heap_blocks++, malloc(size)) : NULL;
}

static void (*volatile release)(void *pointer) = free; /* hidden from the analyser */

static void original_free(void *pointer)
{
    heap_blocks--;
    release(pointer);
}

#include "tools/device_malloc/device/sweep.h"

static struct allocator allocator;
static uint64_t last_words[COUNTERS];
static struct check_report mailbox[MAILBOX_REPORTS];
static struct check_arguments after;
static unsigned char *blocks[LANES];
static uint32_t size, rounds;

static void start(uint32_t pages, uint32_t block_size)
{
    free(allocator.pool.pages);
    size_t bytes = checked_allocator_lay_out(&allocator, 0, pages, HEAP_BYTES);
    void *memory = memset(aligned_alloc(RECORD_SPACING, bytes), 0, bytes);
    checked_allocator_lay_out(&allocator, (uintptr_t)memory, pages, HEAP_BYTES);
    allocator.last_words = last_words;
    allocator.checks.mailbox = memset(mailbox, 0, sizeof mailbox);
    memset((void *)blocks, 0, sizeof blocks);
    after.site = chance = 0;
    heap_blocks = 0;
    heap_room = SIZE_MAX;
    size = block_size;
}

static void sweep_lane(void)
{
    sweep(&allocator, after.site, current, LANES, 0, 1);
    sweep_end(&allocator.checks, &after, LANES);
}

/* Each kernel is a new site. */
static void run_kernel(void (*kernel)(void))
{
    after.site++;
    assert_true(launch(kernel) && launch(sweep_lane));
}

static void make(void)
{
    warp_active() = UINT32_MAX;
    blocks[current] = checked_malloc(&allocator, size);
    if (blocks[current])
        memset(blocks[current], 1, size);
}

static void drop(void)
{
    warp_active() = UINT32_MAX;
    checked_free(&allocator, blocks[current]);
}

static void do_nothing(void)
{
}

static void assert_reported(enum memory_error_kind kind, int64_t offset, uint32_t made,
                            uint32_t freed)
{
    uint32_t site = after.site;
    run_kernel(do_nothing);
    assert_int_equal(allocator.checks.reported->value, 1);
    assert_int_equal(mailbox->kind, kind);
    assert_int_equal(mailbox->offset, offset);
    assert_int_equal(mailbox->site, site);
    assert_int_equal(mailbox->detail >> RECORD_SIZE_SHIFT, made ? size : 0);
    assert_int_equal(mailbox->detail >> RECORD_MADE_SHIFT & UNKNOWN_SITE, made);
    assert_int_equal(mailbox->detail >> RECORD_FREED_SHIFT & UNKNOWN_SITE, freed);
}

/* Small ones, and one for CUDA's heap. */
static const uint32_t sizes[] = {1, 16, 45, 1000, PAGE_BYTES + 3};

static void a_write_past_either_end_is_found_by_the_sweep_or_the_free(void **state)
{
    (void)state;
    for (size_t i = 0; i < 4 * sizeof sizes / sizeof *sizes; i++) {
        start(8, sizes[i / 4]);
        run_kernel(make);
        int64_t offset = i & 1 ? -1 : (int64_t)size;
        blocks[77][offset] = 0;
        run_kernel(i & 2 ? drop : do_nothing);
        assert_reported(i & 1 ? MEMORY_UNDERRUN : MEMORY_OVERRUN, offset, 1, 0);
    }
}

static void drop_one(void)
{
    warp_active() = UINT32_MAX;
    checked_free(&allocator, current == 5 ? blocks[5] : NULL);
}

static void a_freed_block_is_watched(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * sizeof sizes / sizeof *sizes; i++) {
        start(8, sizes[i / 2]);
        run_kernel(make);
        run_kernel(drop_one);
        if (i & 1)
            blocks[5][0] = 0;
        run_kernel(i & 1 ? do_nothing : drop_one);
        assert_reported(i & 1 ? MEMORY_USE_AFTER_FREE : MEMORY_INVALID_FREE, 0, 1, 2);
    }
}

static void a_free_of_no_block_is_found_and_does_no_harm(void **state)
{
    (void)state;
    for (size_t shift = 1; shift <= 32; shift *= 2) {
        start(8, 100);
        run_kernel(make);
        blocks[5] += shift;
        run_kernel(drop_one);
        assert_reported(MEMORY_INVALID_FREE, 0, 0, 0);
        blocks[5] -= shift;
        run_kernel(drop);
        assert_int_equal(*counter(&allocator, COUNT_LIVE_BYTES), 0);
    }
}

/* The last warp sweeps meanwhile, as another stream would. */
static void churn(void)
{
    for (uint32_t i = 0; current >= LANES - 32 && i < rounds / 8; i++)
        sweep(&allocator, 9, current % 32, 32, 0, 1);
    for (uint32_t i = 0; current < LANES - 32 && i < rounds; i++) {
        uint64_t bytes = 1 + random_below(size);
        warp_active() = UINT32_MAX;
        unsigned char *block = checked_malloc(&allocator, bytes);
        if (block)
            memset(block, 0, bytes);
        checked_free(&allocator, block);
    }
}

static void healthy_churn_raises_no_alarm_and_uses_its_memory_again(void **state)
{
    (void)state;
    start(40, 200);
    rounds = 200;
    run_kernel(churn);
    assert_int_equal(allocator.checks.reported->value, 0);
    assert_int_equal(*counter(&allocator, COUNT_FALLBACKS), 0);
    assert_int_equal(*counter(&allocator, COUNT_FREES), (LANES - 32) * rounds);
    assert_int_equal(*counter(&allocator, COUNT_LIVE_BYTES), 0);
}

static void freed_blocks_make_room_in_a_full_heap(void **state)
{
    (void)state;
    start(0, 500);
    heap_room = LANES;
    run_kernel(make);
    run_kernel(drop);
    assert_int_equal(heap_blocks, LANES);
    run_kernel(make);
    assert_int_equal(*counter(&allocator, COUNT_FAILED), 0);
    assert_int_equal(allocator.checks.reported->value, 0);
}

static void drop_the_others(void)
{
    warp_active() = UINT32_MAX;
    checked_free(&allocator, current == 5 ? NULL : blocks[current]);
}

static void a_large_freed_block_outlasts_the_frees_of_other_threads(void **state)
{
    (void)state;
    start(8, 70075);
    run_kernel(make);
    run_kernel(drop_one);
    run_kernel(drop_the_others);
    assert_int_equal(heap_blocks, LANES);
    blocks[5][2269] = 0;
    run_kernel(do_nothing);
    assert_reported(MEMORY_USE_AFTER_FREE, 2269, 1, 2);
}

static void make_and_drop_one(void)
{
    warp_active() = UINT32_MAX;
    void *block = checked_malloc(&allocator, current == 5 ? size : 1);
    checked_free(&allocator, block);
}

static void large_freed_blocks_keep_to_their_budget(void **state)
{
    (void)state;
    uint32_t budget = HEAP_BYTES / FOREIGN_SHARE;
    for (uint32_t fitting = 0; fitting < 4; fitting++) {
        start(8, budget / (fitting + 1));
        for (uint32_t i = 0; i < 6; i++)
            run_kernel(make_and_drop_one);
        assert_int_equal(heap_blocks, fitting); /* the edges count too */
        assert_int_equal(allocator.checks.foreign_held->value, fitting);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_past_either_end_is_found_by_the_sweep_or_the_free),
        cmocka_unit_test(a_freed_block_is_watched),
        cmocka_unit_test(a_free_of_no_block_is_found_and_does_no_harm),
        cmocka_unit_test(healthy_churn_raises_no_alarm_and_uses_its_memory_again),
        cmocka_unit_test(freed_blocks_make_room_in_a_full_heap),
        cmocka_unit_test(a_large_freed_block_outlasts_the_frees_of_other_threads),
        cmocka_unit_test(large_freed_blocks_keep_to_their_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
