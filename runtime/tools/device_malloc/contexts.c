#include "base/lock.h"
#include "tools/device_malloc/device_malloc.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

#define SWEEP_GRID 256

/* In a module's slot. */
struct rebound_module {
    LIST_ENTRY(rebound_module) link;
    const struct module *module;
    uint64_t number;
    uint64_t twin_devices;
};

/* In the slot of a context that is not green. */
struct served_context {
    struct context_allocator allocator;
    bool broken;
    uint64_t considered; /* the number of the last module that it has been connected to, or lacks */
    uint64_t launches;   /* of the process, when its totals were last read */
};

/* This lock is held across driver calls, so it cannot be the global one. */
static struct lock lock;
static struct {
    LIST_HEAD(, rebound_module) modules; /* the newest first */
    struct device_malloc_totals ended;
    bool in_use;
    bool warned;
} state;

static atomic_bool unsettled;
static atomic_bool off;
static atomic_bool loaded_any;
static _Atomic uint64_t launches;

/* A stream capture is no obstacle meanwhile. */
static int begin(void)
{
    int mode = driver_relax_capture();
    lock_take(&lock);
    return mode;
}

static void end(int mode)
{
    lock_release(&lock);
    driver_restore_capture(mode);
}

/* With the lock, which keeps each slot from being freed. A context that is ending has been read for
 * the last time, and may have lost its memory. */
static void each_served(void (*visit)(struct served_context *served, void *data), void *data,
                        bool ending_too)
{
    struct cuda_objects contexts = objects_list(KIND_CONTEXT);
    ARRAY_EACH (context, &contexts) {
        struct served_context *served = (*context)->slots[TOOL_DEVICE_MALLOC];
        if (served && (ending_too || !(*context)->ending))
            visit(served, data);
    }
    array_free(&contexts);
}

static void warn_of_failures(const struct device_malloc_totals *totals)
{
    if (totals->failed == 0 || state.warned)
        return;
    state.warned = true;
    struct buffer heap = {0};
    text_size(&heap, totals->heap_bytes);
    message("device malloc returned NULL %s%" PRIu64 " time%s: the device heap of %s ran out; a "
            "kernel that does not check for NULL crashes; enlarge it with CUPATCH_DEVICE_HEAP=SIZE",
            totals->incomplete ? "at least " : "", totals->failed, totals->failed == 1 ? "" : "s",
            buffer_text(&heap));
    buffer_free(&heap);
}

static void read_context(struct served_context *served, void *unused)
{
    (void)unused;
    served->launches = launches;
    context_allocator_read(&served->allocator);
    warn_of_failures(&served->allocator.totals);
}

static void read_all(void)
{
    if (!state.in_use)
        return;
    int mode = begin();
    each_served(read_context, NULL, false);
    end(mode);
}

/*
 * The driver shuts down in an exit handler that cuInit adds. One that is added right afterwards
 * runs right before it, when the program has made its last launch.
 */
void contexts_read_at_exit(void)
{
    static atomic_flag arranged = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&arranged) && atexit(read_all) != 0)
        message("CUPATCH_DEVICE_MALLOC: there is no room for an exit handler, so no report");
}

/* The next module, from `rebound` on, that is in the context and is new to it. */
static const struct rebound_module *next_new(const struct rebound_module *rebound,
                                             const struct served_context *served)
{
    for (; rebound && rebound->number > served->considered; rebound = LIST_NEXT(rebound, link)) {
        const struct context *context = rebound->module->context;
        if (!context || context->object.handle == served->allocator.context)
            return rebound;
    }
    return NULL;
}

/* Goes on after a failure, to leave as few as it can on another allocator than the rest. */
static bool connect_modules(struct served_context *served, void *stream, struct error *error)
{
    bool done = true;
    for (const struct rebound_module *rebound = LIST_FIRST(&state.modules);
         (rebound = next_new(rebound, served)); rebound = LIST_NEXT(rebound, link))
        done &= context_allocator_connect(&served->allocator, rebound->module,
                                          rebound->twin_devices >> served->allocator.device & 1,
                                          stream, error);
    return done;
}

/* A context either has the wrapper in all its modules, or in none. False if that cannot be. */
static bool settle(struct served_context *served)
{
    struct error error;
    void *stream = NULL;
    struct context_allocator *allocator = &served->allocator;
    bool had_wrapper = allocator->wrapper.addresses[0] != 0;
    if (!had_wrapper && !next_new(LIST_FIRST(&state.modules), served))
        served->considered = state.ended.modules;
    if (served->broken || (!had_wrapper && served->considered == state.ended.modules)
        || !context_enter(allocator->context, &stream, &error))
        return true;
    bool done = context_allocator_open(allocator, stream, &error)
             && connect_modules(served, stream, &error);
    if (!done && !had_wrapper) {
        *allocator = (struct context_allocator){allocator->context, allocator->device,
                                                .totals.incomplete = true};
        served->broken = true;
        connect_modules(served, stream, &(struct error){0});
    }
    context_leave(stream);
    if (done)
        served->considered = state.ended.modules;
    else
        message("CUPATCH_DEVICE_MALLOC: device %d: %s; %s", allocator->device, error.text,
                served->broken ? "this context keeps the original malloc and free"
                               : "the launch fails, so that no allocator frees the other's memory");
    state.in_use |= done;
    return done || served->broken;
}

/* One that is about to end is left for the next launch. */
static bool settle_all(bool *complete)
{
    bool settled = true;
    contexts_read_at_exit();
    contexts_meet_primaries();
    struct cuda_objects contexts = objects_list(KIND_CONTEXT);
    ARRAY_EACH (each, &contexts) {
        struct context *context = (struct context *)*each;
        *complete &= !context->object.ending;
        if (context->host != context || context->object.ending)
            continue;
        struct served_context *served = context->object.slots[TOOL_DEVICE_MALLOC];
        if (!served && (served = calloc(1, sizeof *served)))
            served->allocator =
                (struct context_allocator){context->object.handle, .device = context->device};
        context->object.slots[TOOL_DEVICE_MALLOC] = served;
        settled &= served && settle(served);
    }
    array_free(&contexts);
    return settled;
}

static void notice_private_loading(void)
{
    if (loaded_any || state.ended.incomplete)
        return;
    state.ended.incomplete = true;
    message("CUPATCH_DEVICE_MALLOC: kernels run that were not seen to load, so they keep the "
            "original malloc and free; a CUDA runtime before 12.0 loads them privately");
}

bool contexts_prepare_launch(bool of_one_kernel)
{
    if (!unsettled)
        return true;
    int mode = begin();
    if (of_one_kernel)
        notice_private_loading();
    bool complete = true;
    bool settled = !unsettled || off || LIST_EMPTY(&state.modules) || settle_all(&complete);
    unsettled = !settled || !complete;
    end(mode);
    return settled;
}

/* A context's record has its wrapper until that ends, so no lock is needed. */
bool contexts_check_of(struct context *context, struct check_kernel *kernel)
{
    if (source_allocator() != ALLOCATOR_CHECK || !contexts_prepare_launch(false))
        return false;
    const struct served_context *served = context->object.slots[TOOL_DEVICE_MALLOC];
    if (!served || !served->allocator.wrapper.addresses[0])
        return false;
    *kernel = (struct check_kernel){served->allocator.builtin.sweep, .grid = SWEEP_GRID};
    return true;
}

void contexts_note_launch(void)
{
    launches++;
}

void contexts_unsettle(void)
{
    lock_take(&lock);
    unsettled = true;
    lock_release(&lock);
}

static void check_last_words(struct served_context *served, void *unused)
{
    (void)unused;
    if (served->allocator.wrapper.addresses[0]) {
        struct device_malloc_totals last = builtin_read(&served->allocator.builtin, NULL);
        warn_of_failures(&last);
    }
}

void contexts_explain_error(void)
{
    lock_take(&lock);
    each_served(check_last_words, NULL, false);
    lock_release(&lock);
}

bool contexts_add_module(struct module *module, uint64_t twin_devices)
{
    struct rebound_module *rebound = module ? calloc(1, sizeof *rebound) : NULL;
    if (!rebound)
        return false;
    lock_take(&lock);
    rebound->module = module;
    rebound->twin_devices = twin_devices;
    rebound->number = ++state.ended.modules;
    LIST_INSERT_HEAD(&state.modules, rebound, link);
    module->object.slots[TOOL_DEVICE_MALLOC] = rebound;
    unsettled = true;
    lock_release(&lock);
    return true;
}

void contexts_stream_ending(void *handle)
{
    struct stream *stream = idle_needs_streams() ? object_of(KIND_STREAM, handle) : NULL;
    if (!stream)
        return;
    int mode = begin();
    idle_stream_ending(stream);
    end(mode);
}

void contexts_object_ending(struct cuda_object *object)
{
    if (object->kind == KIND_MODULE) {
        contexts_object_ended(object);
        return;
    }
    int mode = begin();
    struct served_context *served = object->slots[TOOL_DEVICE_MALLOC];
    if (served)
        read_context(served, NULL);
    end(mode);
}

void contexts_object_ended(struct cuda_object *object)
{
    if (object->kind != KIND_MODULE && object->kind != KIND_CONTEXT)
        return;
    lock_take(&lock);
    void *own = atomic_exchange(&object->slots[TOOL_DEVICE_MALLOC], NULL);
    if (own && object->kind == KIND_MODULE)
        LIST_REMOVE((struct rebound_module *)own, link);
    else if (own)
        device_malloc_add(&state.ended, &((struct served_context *)own)->allocator.totals);
    lock_release(&lock);
    if (own && object->kind == KIND_CONTEXT)
        mailbox_close(((struct served_context *)own)->allocator.builtin.mailbox);
    free(own);
}

enum admission contexts_admit_original(void)
{
    lock_take(&lock);
    enum admission admission = state.in_use ? DENIED : SWITCHED_OFF;
    if (source_allocator() == ALLOCATOR_STATS)
        admission = ADMITTED;
    if (admission == SWITCHED_OFF)
        off = true;
    state.ended.modules_not_rebound++;
    state.ended.incomplete |= admission != DENIED;
    lock_release(&lock);
    return admission;
}

bool contexts_note_load(void)
{
    loaded_any = true;
    return !off;
}

bool contexts_have_code(void)
{
    return loaded_any;
}

/* A thread may go on launching while the process exits. */
static void add_totals(struct served_context *served, void *sum)
{
    struct device_malloc_totals totals = served->allocator.totals;
    totals.incomplete |= served->allocator.wrapper.module && served->launches != launches;
    device_malloc_add(sum, &totals);
}

struct device_malloc_totals contexts_totals(void)
{
    lock_take(&lock);
    struct device_malloc_totals totals = state.ended;
    each_served(add_totals, &totals, true);
    lock_release(&lock);
    return totals;
}

void contexts_call_left(const struct cupatch_call *call)
{
    (void)call;
    lock_abandon(&lock);
}

void contexts_forget_parent(void)
{
    lock = (struct lock){0};
    memset(&state, 0, sizeof state);
    loaded_any = false;
}
