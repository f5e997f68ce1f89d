/* Contexts: created ones, each device's primary one, and the green ones that are part of that. */
#include <string.h>

#include "model/internal.h"

/* With the lock. A reset ends the primary context, but keeps its handle and its retains. */
static struct device {
    void *primary_handle;
    unsigned retains; /* that were seen, a green context's too */
} devices[MEMORY_DEVICES];

void *_Atomic contexts_first;
atomic_bool contexts_are_several;

enum scratch {
    MARK,
    ENDING, /* the context that the call may end */
    GREEN,
};

int device_checked(uint64_t ordinal)
{
    return ordinal < MEMORY_DEVICES ? (int)ordinal : NO_DEVICE;
}

/* A driver that cannot be asked is taken to have one device. */
int device_of_thread(void)
{
    int device = 0;
    bool told = cuda.cuCtxGetDevice(&device) == 0 || !driver_has(cuda.cuCtxGetDevice);
    return told ? device_checked((unsigned)device) : NO_DEVICE;
}

/* Made if new. A green context has a `host`. */
static struct context *meet(void *handle, int device, bool is_primary, struct context *host)
{
    uint64_t id = !handle || object_of(KIND_CONTEXT, handle) ? 0 : driver_context_id(handle);
    global_lock();
    struct context *context = object_of(KIND_CONTEXT, handle);
    if (!context && handle && (context = object_new(KIND_CONTEXT, handle))) {
        context->device = device;
        context->is_primary = is_primary;
        context->id = id;
        context->uses = 1;
        context->host = host ? host : context;
        object_set_owner(&context->object, OWNER_PARENT, host);
        object_publish(&context->object);
        contexts_first = contexts_first ? contexts_first : handle;
        contexts_are_several = contexts_are_several || handle != contexts_first;
    }
    if (is_primary && device != NO_DEVICE)
        devices[device].primary_handle = handle;
    global_unlock();
    return context;
}

static bool primary_is_active(int device, bool if_unknown)
{
    unsigned flags = 0;
    int active = 0;
    return cuda.cuDevicePrimaryCtxGetState(device, &flags, &active) == 0 ? active : if_unknown;
}

static struct context *known_primary(int device)
{
    global_lock();
    struct context *context =
        device == NO_DEVICE ? NULL : object_of(KIND_CONTEXT, devices[device].primary_handle);
    global_unlock();
    return context;
}

/* Only a retain tells the handle, and it would start a context that is not active. */
static struct context *active_primary(int device)
{
    struct context *context = known_primary(device);
    void *handle = NULL;
    if (context || device == NO_DEVICE || !primary_is_active(device, false)
        || cuda.cuDevicePrimaryCtxRetain(&handle, device) != 0)
        return context;
    cuda.cuDevicePrimaryCtxRelease_v2(device);
    return meet(handle, device, true, NULL);
}

void contexts_meet_primaries(void)
{
    int count = 0;
    cuda.cuDeviceGetCount(&count);
    for (int device = 0; device < count; device++)
        active_primary(device_checked((unsigned)device));
}

/* The context is current, and has no record. Another thread may have ended it. */
static struct context *meet_current(void *handle)
{
    if (driver_has(cuda.cuCtxGetId) ? cuda.cuCtxGetId(handle, &(uint64_t){0}) != 0
                                    : device_of_thread() == NO_DEVICE)
        return NULL;
    int device = device_of_thread();
    active_primary(device);
    global_lock();
    bool is_primary = device != NO_DEVICE && devices[device].primary_handle == handle;
    global_unlock();
    return meet(handle, device, is_primary, NULL);
}

struct context *context_of_thread(void)
{
    void *handle = NULL;
    if (cuda.cuCtxGetCurrent(&handle) != 0 || !handle)
        return NULL;
    struct context *context = object_of(KIND_CONTEXT, handle);
    return context ? context : meet_current(handle);
}

struct context *context_of_handle(void *handle)
{
    struct context *context = object_of(KIND_CONTEXT, handle);
    if (!context && handle && cuda.cuCtxPushCurrent_v2(handle) == 0) {
        context = meet_current(handle);
        cuda.cuCtxPopCurrent_v2(&handle);
    }
    return context;
}

static void announce(struct context *context)
{
    global_lock();
    bool is_news = context && !context->announced;
    if (is_news)
        context->announced = true;
    global_unlock();
    if (is_news)
        RAISE(context_created, context);
}

int context_set_limit(int limit, size_t value)
{
    int result = cuda.cuCtxSetLimit(limit, value);
    if (result == 0)
        RAISE(limit_set, limit, value);
    return result;
}

/* Every version has the device last. */
void context_made(struct cupatch_call *call)
{
    if (!call_succeeded(call))
        return;
    int device = device_checked(number_argument(call, call->function->parameter_count - 1));
    object_end_former(KIND_CONTEXT, output_argument(call, 0));
    announce(meet(output_argument(call, 0), device, false, NULL));
}

void context_attached(struct cupatch_call *call)
{
    struct context *context = call_succeeded(call) ? context_of_thread() : NULL;
    global_lock();
    if (context)
        context->uses++;
    global_unlock();
}

/* The call took its MARK before it looked `context` up. */
static void may_end(struct cupatch_call *call, struct context *context)
{
    call->scratch[ENDING] = (uintptr_t)context;
    object_may_end(context, call->scratch[MARK]);
}

static void conclude(struct context *context, uint64_t mark, bool ended)
{
    if (ended)
        code_epoch++;
    if (ended)
        object_end(context, mark);
    else if (context)
        context->object.ending = false;
}

/* Neither a destroy nor a detach ends a primary context. */
static void drop_uses(struct cupatch_call *call, unsigned dropped)
{
    call->scratch[MARK] = objects_mark();
    global_lock();
    struct context *context = object_of(KIND_CONTEXT, pointer_argument(call, 0));
    bool last = context && !context->is_primary && context->uses <= dropped;
    if (context && context->uses > dropped)
        context->uses -= dropped;
    global_unlock();
    may_end(call, last ? context : NULL);
}

void context_destroying(struct cupatch_call *call)
{
    drop_uses(call, UINT32_MAX);
}

void context_detaching(struct cupatch_call *call)
{
    drop_uses(call, 1);
}

void context_destroyed(struct cupatch_call *call)
{
    conclude((struct context *)call->scratch[ENDING], call->scratch[MARK], call_succeeded(call));
}

/* Whether the count is 0 afterwards. */
static bool count_retains(int device, int change)
{
    if (device == NO_DEVICE)
        return true;
    global_lock();
    unsigned *retains = &devices[device].retains;
    *retains += *retains > 0 || change > 0 ? (unsigned)change : 0;
    bool none = *retains == 0;
    global_unlock();
    return none;
}

/* It may have been started anew before another thread's reset or release has returned. */
void primary_retained(struct cupatch_call *call)
{
    if (!call_succeeded(call))
        return;
    int device = device_checked(number_argument(call, 1));
    uint64_t mark = objects_mark();
    struct context *old = object_of(KIND_CONTEXT, output_argument(call, 0));
    if (old && (!old->is_primary || (old->id && old->id != driver_context_id(old->object.handle))))
        conclude(old, mark, true);
    count_retains(device, 1);
    announce(meet(output_argument(call, 0), device, true, NULL));
}

/* Libraries retain and release it in passing, and the driver does not tell which release will be
 * the last. So they are counted, and the driver is asked afterwards. */
static void releasing(struct cupatch_call *call, int device)
{
    may_end(call, count_retains(device, -1) ? known_primary(device) : NULL);
}

static void released(const struct cupatch_call *call, int device, bool certainly)
{
    bool ended = call_succeeded(call) && (certainly || !primary_is_active(device, true));
    conclude(ended ? known_primary(device) : (struct context *)call->scratch[ENDING],
             call->scratch[MARK], ended);
}

void primary_releasing(struct cupatch_call *call)
{
    call->scratch[MARK] = objects_mark();
    releasing(call, device_checked(number_argument(call, 0)));
}

void primary_resetting(struct cupatch_call *call)
{
    call->scratch[MARK] = objects_mark();
    may_end(call, known_primary(device_checked(number_argument(call, 0))));
}

void primary_dropped(struct cupatch_call *call)
{
    released(call, device_checked(number_argument(call, 0)),
             meaning_of(call->function) == MEANING_RESETS_PRIMARY);
}

void *handle_of_green(void *green)
{
    void *handle = NULL;
    return green && cuda.cuCtxFromGreenCtx(&handle, green) == 0 ? handle : NULL;
}

/* A green context retains the primary one, whose modules and memory it shares. */
void green_made(struct cupatch_call *call)
{
    if (!call_succeeded(call))
        return;
    int device = device_checked(number_argument(call, 2));
    void *handle = handle_of_green(output_argument(call, 0));
    count_retains(device, 1);
    struct context *primary = active_primary(device);
    announce(primary);
    object_end_former(KIND_CONTEXT, handle);
    announce(meet(handle, device, false, primary));
}

void green_destroying(struct cupatch_call *call)
{
    call->scratch[MARK] = objects_mark();
    struct context *green = object_of(KIND_CONTEXT, handle_of_green(pointer_argument(call, 0)));
    call->scratch[GREEN] = (uintptr_t)green;
    object_may_end(green, call->scratch[MARK]);
    releasing(call, green ? green->device : NO_DEVICE);
}

void green_destroyed(struct cupatch_call *call)
{
    struct context *green = (struct context *)call->scratch[GREEN];
    int device = green ? green->device : NO_DEVICE;
    conclude(green, call->scratch[MARK], call_succeeded(call));
    released(call, device, false);
}

void contexts_after_fork(void)
{
    memset(devices, 0, sizeof devices);
}
