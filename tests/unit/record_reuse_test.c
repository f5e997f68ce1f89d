/* Records that other threads end or use again in the middle of a call. Those threads are made to
 * act at each point in turn where the call takes or leaves the global lock. */
#include <pthread.h>

#include "model/internal.h"
#include "on_test_driver.h"

static void *(*interruption)(void *); /* NULL once it has come */
static int points_to_pass;

static void pass_point(void)
{
    const void *frame = NULL;
    void *(*act)(void *) = interruption;
    if (act && !global_lock_is_held(&frame) && points_to_pass-- == 0) {
        pthread_t thread = 0;
        interruption = NULL;
        pthread_create(&thread, NULL, act, NULL);
        pthread_join(thread, NULL);
    }
}

void __real_global_lock(void);   /* NOLINT */
void __real_global_unlock(void); /* NOLINT */

void __wrap_global_lock(void) /* NOLINT */
{
    pass_point();
    __real_global_lock();
}

void __wrap_global_unlock(void) /* NOLINT */
{
    __real_global_unlock();
    pass_point();
}

static void interrupt_at(int point, void *(*act)(void *))
{
    points_to_pass = point;
    interruption = act;
}

static bool was_interrupted(void)
{
    bool came = !interruption;
    interruption = NULL;
    return came;
}

/* ---- A call is given a handle whose former object another thread is still destroying. ---- */

static struct cuda_object *former, *third;
static uint64_t former_mark;

/* That thread ends the former record, and a third uses it for an object of its own. */
static void *end_and_use_again(void *unused)
{
    enum object_kind kind = former->kind;
    object_end(former, former_mark);
    third = object_new(kind, &third);
    return unused;
}

/* The model sees `make`, but not `destroy`. */
static void try_each_point(enum object_kind kind, void *(*make)(void), int (*destroy)(void *))
{
    int point = 0;
    for (bool reached = true; reached; point++) {
        void *handle = make();
        assert_int_equal(destroy(handle), 0);
        former_mark = objects_mark();
        former = object_of(kind, handle);
        third = NULL;
        assert_non_null(former);
        interrupt_at(point, end_and_use_again);
        void *again = make();
        reached = was_interrupted();

        assert_ptr_equal(again, handle);
        assert_true(!reached || (third && third->alive && third->handle == &third));
        struct cuda_object *made = object_of(kind, handle);
        assert_true(made && made->serial > former_mark);
        assert_int_equal(destroy(handle), 0);
        object_end(made, UINT64_MAX);
        object_end(third, UINT64_MAX);
    }
    assert_true(point > 1);
}

static void *context, *graph;

static void *make_context(void)
{
    MUST(cuCtxCreate_v2, &context, 0, 0);
    return context;
}

static void *make_stream(void)
{
    void *stream = NULL;
    MUST(cuStreamCreate, &stream, 0);
    return stream;
}

static void *make_module(void)
{
    void *module = NULL;
    MUST(cuModuleLoadData, &module, ".entry first() {}");
    return module;
}

static void *make_executable(void)
{
    void *executable = NULL;
    if (!graph)
        MUST(cuGraphCreate, &graph, 0);
    MUST(cuGraphInstantiateWithFlags, &executable, graph, 0);
    return executable;
}

#define UNSEEN(name) ((int (*)(void *))unhooked(#name, NULL))

static void a_new_context_ends_no_other(void **state)
{
    (void)state;
    try_each_point(KIND_CONTEXT, make_context, UNSEEN(cuCtxDestroy_v2));
}

static void a_new_stream_ends_no_other(void **state)
{
    (void)state;
    make_context();
    try_each_point(KIND_STREAM, make_stream, UNSEEN(cuStreamDestroy_v2));
}

static void a_new_module_ends_no_other(void **state)
{
    (void)state;
    make_context();
    try_each_point(KIND_MODULE, make_module, UNSEEN(cuModuleUnload));
}

static void a_new_executable_graph_ends_no_other(void **state)
{
    (void)state;
    make_context();
    try_each_point(KIND_GRAPH, make_executable, UNSEEN(cuGraphExecDestroy));
}

/* ---- A call gives up the primary context while another thread is ending it. ---- */

static void try_each_point_of(void (*give_up)(void))
{
    int point = 0;
    for (bool reached = true; reached; point++) {
        void *primary = NULL;
        MUST(cuDevicePrimaryCtxRetain, &primary, 0);
        former_mark = objects_mark();
        former = object_of(KIND_CONTEXT, primary);
        third = NULL;
        assert_non_null(former);
        interrupt_at(point, end_and_use_again);
        give_up();
        reached = was_interrupted();

        assert_true(!reached || (third && third->alive && !third->ending));
        assert_null(object_of(KIND_CONTEXT, primary));
        object_end(third, UINT64_MAX);
    }
    assert_true(point > 1);
}

static void release(void)
{
    MUST(cuDevicePrimaryCtxRelease_v2, 0);
}

static void release_after_reset(void)
{
    MUST(cuDevicePrimaryCtxReset_v2, 0);
    release();
}

static void giving_up_the_primary_context_marks_no_other(void **state)
{
    (void)state;
    try_each_point_of(release);
    try_each_point_of(release_after_reset);
}

/* ---- A graph's last executable is destroyed while another thread makes one more. ---- */

static void *next_executable;

static void *instantiate_again(void *unused)
{
    MUST(cuCtxSetCurrent, context);
    next_executable = make_executable();
    return unused;
}

static void a_graph_that_is_instantiated_again_keeps_its_record(void **state)
{
    (void)state;
    struct error error;
    assert_true(tool_start(TOOL_SWAP, NULL, &error));
    make_context();
    int point = 0;
    for (;; point++) {
        void *executable = make_executable();
        interrupt_at(point, instantiate_again);
        MUST(cuGraphExecDestroy, executable);
        if (!was_interrupted())
            break;
        assert_non_null(object_of(KIND_SOURCE_GRAPH, graph));
        MUST(cuGraphExecDestroy, next_executable);
        assert_null(object_of(KIND_SOURCE_GRAPH, graph));
    }
    assert_true(point > 1);
}

int main(void)
{
    static const struct tool editor = {.edits_graphs = true};
    static const struct tool *const tools[TOOL_COUNT] = {[TOOL_SWAP] = &editor};
    if (!start_on_test_driver(tools))
        return 1;
    model_follow_objects();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_context_ends_no_other),
        cmocka_unit_test(a_new_stream_ends_no_other),
        cmocka_unit_test(a_new_module_ends_no_other),
        cmocka_unit_test(a_new_executable_graph_ends_no_other),
        cmocka_unit_test(giving_up_the_primary_context_marks_no_other),
        cmocka_unit_test(a_graph_that_is_instantiated_again_keeps_its_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
