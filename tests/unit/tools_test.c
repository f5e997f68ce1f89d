/* Tools that start and stop while a program runs. The program is this file, on the test driver. */
#include <pthread.h>

#include "on_test_driver.h"

static const char image[] = ".entry first() {} .entry second() {}";

static void *context, *module, *function;

/* ---- Two tools that note what they are told. The first is a capital letter. ---- */

static char events[64];
static const struct work *work_seen;
static atomic_long begun, ended;

static void note(char letter)
{
    strncat(events, (char[]){letter, 0}, sizeof events - strlen(events) - 1);
}

static void *outer_begin(struct work *work)
{
    note('B');
    work_seen = work;
    assert_string_equal(work_name(work), "first");
    work_launch(work);
    return work;
}

static void *inner_begin(struct work *work)
{
    note('b');
    assert_ptr_equal(work_seen ? work_seen : work, work);
    assert_int_equal(!!(work->known & KNOWN_LAUNCH), work_seen != NULL);
    return work;
}

static void outer_end(struct work *work, void *own)
{
    assert_ptr_equal(own, work);
    note('E');
    work_seen = NULL;
}

static void inner_end(struct work *work, void *own)
{
    assert_ptr_equal(own, work);
    note('e');
}

static void outer_stop(void)
{
    note('S');
}

static void note_end(struct cuda_object *object)
{
    note("csmkg..a"[object->kind]);
}

static void *count_begin(struct work *work)
{
    (void)work;
    begun++;
    return work;
}

static void count_end(struct work *work, void *own)
{
    assert_ptr_equal(own, work);
    ended++;
}

#define OUTER TOOL_LIMIT
#define INNER TOOL_GPU_TIME
#define COUNTER TOOL_RECORD

static const struct tool *const tools[TOOL_COUNT] = {
    [OUTER] = &(const struct tool){.stop = outer_stop,
                                   .ended = note_end,
                                   .work_kinds = WORK_BIT(LAUNCH),
                                   .work_begin = outer_begin,
                                   .work_end = outer_end},
    [INNER] = &(const struct tool){.work_kinds = WORK_BIT(LAUNCH),
                                   .work_begin = inner_begin,
                                   .work_end = inner_end},
    [COUNTER] = &(const struct tool){.work_kinds = WORK_BIT(LAUNCH),
                                     .work_begin = count_begin,
                                     .work_end = count_end},
};

static void start(enum tool_id id)
{
    struct error error;
    assert_true(tool_start(id, NULL, &error));
}

static int launch(void)
{
    return CALL(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
}

static void load(void)
{
    MUST(cuCtxCreate_v2, &context, 0, 0);
    MUST(cuModuleLoadData, &module, image);
    MUST(cuModuleGetFunction, &function, module, "first");
}

static int stop_all(void **state)
{
    (void)state;
    tool_stop(OUTER);
    tool_stop(INNER);
    events[0] = '\0';
    return 0;
}

/* This comes first, while no tool has ever run. */
static void a_late_tool_is_told_of_objects_that_are_older_than_it(void **state)
{
    (void)state;
    load();
    assert_int_equal(launch(), 0);
    start(OUTER);
    assert_int_equal(launch(), 0);
    MUST(cuModuleUnload, module);
    assert_string_equal(events, "BEkm");
    MUST(cuCtxDestroy_v2, context);
}

static void a_tool_sees_work_only_while_it_runs_and_all_see_one_decoding(void **state)
{
    (void)state;
    load();
    start(INNER);
    launch();
    start(OUTER);
    launch();
    assert_true(tool_stop(OUTER));
    assert_false(tool_stop(OUTER));
    launch();
    tool_stop(INNER);
    launch();
    start(OUTER);
    launch();
    assert_string_equal(events, "be"
                                "BbeE"
                                "S"
                                "be"
                                "BE");
    MUST(cuCtxDestroy_v2, context);
}

static size_t count_of(enum object_kind kind)
{
    struct cuda_objects objects = objects_list(kind);
    size_t count = objects.count;
    array_free(&objects);
    return count;
}

static void what_is_alive_can_be_listed_and_ends_before_its_owner(void **state)
{
    (void)state;
    uint64_t address = 0;
    start(OUTER);
    load();
    MUST(cuModuleGetFunction, &(void *){NULL}, module, "second");
    MUST(cuMemAlloc_v2, &address, 64);
    MUST(cuStreamCreate, &(void *){NULL}, 0);
    static const size_t alive[KIND_COUNT] = {[KIND_CONTEXT] = 1,
                                             [KIND_STREAM] = 1,
                                             [KIND_MODULE] = 1,
                                             [KIND_KERNEL] = 2,
                                             [KIND_ALLOCATION] = 1};
    for (enum object_kind kind = 0; kind < KIND_COUNT; kind++)
        assert_int_equal(count_of(kind), alive[kind]);
    assert_ptr_equal(allocation_at(address + 63)->context->object.handle, context);

    MUST(cuCtxDestroy_v2, context);
    assert_string_equal(events, "sakkmc");
    for (enum object_kind kind = 0; kind < KIND_COUNT; kind++)
        assert_int_equal(count_of(kind), 0);
}

static void *launch_until(void *done)
{
    cuLaunchKernel_type *code = (cuLaunchKernel_type *)bound("cuLaunchKernel");
    while (!*(atomic_bool *)done)
        code(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    return NULL;
}

static void work_that_a_tool_saw_begin_ends_there_though_the_tool_stops(void **state)
{
    (void)state;
    load();
    atomic_bool done = false;
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, launch_until, &done);
    for (int round = 0; round < 200; round++) {
        start(COUNTER);
        for (long before = begun; begun == before;)
            sched_yield();
        assert_true(tool_stop(COUNTER));
    }
    done = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(begun, ended);
}

int main(void)
{
    if (!start_on_test_driver(tools))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_late_tool_is_told_of_objects_that_are_older_than_it, stop_all),
        cmocka_unit_test_teardown(a_tool_sees_work_only_while_it_runs_and_all_see_one_decoding,
                                  stop_all),
        cmocka_unit_test_teardown(what_is_alive_can_be_listed_and_ends_before_its_owner, stop_all),
        cmocka_unit_test(work_that_a_tool_saw_begin_ends_there_though_the_tool_stops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
