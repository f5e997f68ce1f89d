#include "traces/report/stream_order.h"

#include "api/walk.h"
#include "generated/driver.h"

/* Beyond these limits, fewer launches are known to have ended. */
#define MAX_MARKS 64
#define MAX_STREAMS (1U << 18)
#define MAX_PUSHED 64

struct traced_context {
    uint64_t last_ended;
    struct launch_marks blocking_work; /* what the default stream's next work starts after */
    struct traced_stream *default_stream, *unknown_stream;
};

struct traced_event {
    struct launch_marks follows;
    struct traced_stream *capture; /* that it was last recorded in */
    bool is_in_graph;              /* so it may be recorded with no call */
};

struct ordered_thread {
    struct ARRAY(struct traced_context *) contexts; /* the current one is last; NULL is none */
    struct map own_streams;                         /* by context */
    struct traced_stream *stream;                   /* of its last launching call */
    uint64_t launch_start;
    const struct stack *graph_stack;
    bool met_fault;                  /* in that call */
    struct launch_marks before_copy; /* what its last call follows, if that is a blocking copy */
};

/* A call, with what the handlers ask of it. */
struct ordered_call {
    struct stream_order *order;
    struct ordered_thread *thread;
    uint32_t thread_id;
    const struct api_encoded_call *encoded;
    const struct cupatch_function *described;
};

/* ---- Marks ---- */

uint64_t stream_ended_until(const struct traced_stream *stream)
{
    return MAX(stream->last_ended, stream->context ? stream->context->last_ended : 0);
}

static void add_mark(struct launch_marks *marks, struct launch_mark added)
{
    struct launch_mark *spent = NULL;
    if (added.stream->is_unknown || added.launch <= stream_ended_until(added.stream))
        return;
    ARRAY_EACH (mark, marks) {
        if (mark->stream == added.stream) {
            mark->launch = MAX(mark->launch, added.launch);
            return;
        }
        spent = mark->launch <= stream_ended_until(mark->stream) ? mark : spent;
    }
    if (spent)
        *spent = added;
    else if (marks->count < MAX_MARKS)
        array_push(marks, added);
}

static void add_marks(struct launch_marks *marks, const struct launch_marks *more)
{
    ARRAY_EACH (mark, more)
        add_mark(marks, *mark);
}

/* Adds all that has ended once the stream's work so far has. */
static void add_stream(struct launch_marks *marks, struct traced_stream *stream)
{
    if (stream->is_unknown)
        return;
    add_mark(marks, (struct launch_mark){stream, stream->last_sent});
    add_marks(marks, &stream->follows);
}

static void end_marks(struct launch_marks *marks)
{
    ARRAY_EACH (mark, marks)
        mark->stream->last_ended = MAX(mark->stream->last_ended, mark->launch);
    array_clear(marks);
}

/* ---- Finding the objects of a call. Each gives NULL if it cannot. ---- */

static bool read_role(const struct ordered_call *call, enum role role, uint64_t *number)
{
    struct api_value value;
    if (!api_walk_argument(call->encoded, parameter_with(call->described, role), &value))
        return false;
    *number = api_value_integer(&value);
    return true;
}

/* The handle that the call has made; 0 if the trace lacks it. */
static uint64_t read_output(const struct ordered_call *call)
{
    struct api_target target;
    return api_walk_target(call->encoded, 0, &target) ? api_value_integer(&target.run) : 0;
}

static void *record_at(struct stream_order *order, struct map *map, uint64_t key, size_t size)
{
    void *record = key < UINTPTR_MAX ? owning_map_at(map, key, size) : NULL;
    order->failed |= !record && key < UINTPTR_MAX;
    return record;
}

/* A handle is an aligned address, and these keys are odd. */
#define DEVICE_KEY(device) ((uint64_t)(uint16_t)(device)*4 + 1)
#define THREAD_KEY(thread) ((uint64_t)(thread)*4 + 3)

static struct traced_context *context_at(struct stream_order *order, uint64_t key)
{
    struct traced_context *primary = map_get(&order->primaries, key);
    return primary || !key ? primary : record_at(order, &order->contexts, key, sizeof *primary);
}

static struct traced_context *current_context(const struct ordered_call *call)
{
    const struct ordered_thread *thread = call->thread;
    int home = call->order->home_device;
    size_t count = thread->contexts.count;
    if (count > 0 && thread->contexts.items[count - 1])
        return thread->contexts.items[count - 1];
    return context_at(call->order,
                      home == NO_DEVICE ? THREAD_KEY(call->thread_id) : DEVICE_KEY(home));
}

static struct traced_context *context_of(const struct ordered_call *call)
{
    uint64_t handle = 0;
    if (has_role(call->described, ROLE_CONTEXT) && !read_role(call, ROLE_CONTEXT, &handle))
        return NULL;
    return handle ? context_at(call->order, handle) : current_context(call);
}

static struct traced_context *primary_of(const struct ordered_call *call)
{
    uint64_t device = 0;
    return read_role(call, ROLE_DEVICE, &device) ? context_at(call->order, DEVICE_KEY(device))
                                                 : NULL;
}

static struct traced_stream *new_stream(struct stream_order *order, struct traced_stream initial)
{
    if (order->streams.count >= MAX_STREAMS && !initial.is_unknown)
        return NULL;
    struct traced_stream *stream = malloc(sizeof *stream);
    initial.index = order->streams.count;
    if (stream && array_push(&order->streams, stream)) {
        *stream = initial;
        return stream;
    }
    order->failed = true;
    free(stream);
    return NULL;
}

static struct traced_stream *stream_in(struct stream_order *order, struct map *map, uintptr_t key,
                                       struct traced_stream initial)
{
    struct traced_stream *stream = map_get(map, key);
    if (!stream && (stream = new_stream(order, initial)))
        order->failed |= !map_put(map, key, stream);
    return stream;
}

static struct traced_stream *stream_at(const struct ordered_call *call, uint64_t handle)
{
    struct stream_order *order = call->order;
    if (handle > PER_THREAD_STREAM)
        return stream_in(order, &order->handles, handle, (struct traced_stream){.handle = handle});
    struct traced_context *context = current_context(call);
    if (!context)
        return NULL;
    if (handle == PER_THREAD_STREAM || (handle == 0 && call->described->flags & CUPATCH_PER_THREAD))
        return stream_in(order, &call->thread->own_streams, (uintptr_t)context,
                         (struct traced_stream){
                             .handle = PER_THREAD_STREAM, .context = context, .is_blocking = true});
    if (!context->default_stream)
        context->default_stream = new_stream(order, (struct traced_stream){.context = context});
    return context->default_stream;
}

static struct traced_stream *stream_of(const struct ordered_call *call)
{
    uint64_t handle = 0;
    if (call->encoded->launch)
        return stream_at(call, (uintptr_t)call->encoded->launch->stream);
    bool is_known = has_role(call->described, ROLE_STREAM)
                      ? read_role(call, ROLE_STREAM, &handle)
                      : !has_role(call->described, ROLE_CONFIG);
    return is_known ? stream_at(call, handle) : NULL;
}

static struct traced_event *event_of(const struct ordered_call *call)
{
    uint64_t handle = 0;
    return read_role(call, ROLE_EVENT, &handle)
             ? record_at(call->order, &call->order->events, handle, sizeof(struct traced_event))
             : NULL;
}

/* ---- Contexts ---- */

static void set_context(struct ordered_thread *thread, struct traced_context *context, bool pushes)
{
    if (thread->contexts.count > 0 && (!pushes || thread->contexts.count == MAX_PUSHED))
        thread->contexts.count--;
    array_push(&thread->contexts, context);
}

static void pop_context(struct ordered_thread *thread)
{
    thread->contexts.count -= thread->contexts.count > 0;
}

static void switch_context(const struct ordered_call *call, bool pushes)
{
    uint64_t handle = 0;
    if (read_role(call, ROLE_CONTEXT, &handle) && handle)
        set_context(call->thread, context_at(call->order, handle), pushes);
    else
        pop_context(call->thread);
}

static void name_context(const struct ordered_call *call, struct traced_context *primary)
{
    uint64_t handle = read_output(call);
    if (handle)
        call->order->failed |= !map_put(&call->order->primaries, handle, primary);
}

/* Its work has ended. If that is because the context has, no later error comes from the work. */
static void end_work(const struct ordered_call *call, struct traced_context *context)
{
    if (context)
        context->last_ended = call->order->launches;
}

/* ---- Streams and events ---- */

static bool is_capturing(const struct traced_stream *stream)
{
    return stream->capture && stream->capture->capture;
}

static void create_stream(const struct ordered_call *call)
{
    uint64_t handle = read_output(call);
    uint64_t flags = 0;
    if (handle <= PER_THREAD_STREAM)
        return;
    bool knows_flags =
        !has_role(call->described, ROLE_FLAGS) || read_role(call, ROLE_FLAGS, &flags);
    struct traced_stream stream = {.handle = handle,
                                   .context = context_of(call),
                                   .is_blocking = knows_flags && !(flags & CU_STREAM_NON_BLOCKING)};
    call->order->failed |= !map_put(&call->order->handles, handle, new_stream(call->order, stream));
}

static void destroy_stream(const struct ordered_call *call)
{
    uint64_t handle = 0;
    struct traced_stream *stream =
        read_role(call, ROLE_STREAM, &handle) ? map_get(&call->order->handles, handle) : NULL;
    if (stream) {
        array_free(&stream->follows);
        map_put(&call->order->handles, handle, NULL);
    }
}

/* Puts the stream's next work behind what the default stream's rules have it wait for. */
static void join_default_stream(struct traced_stream *stream)
{
    struct traced_context *context = stream->context;
    if (context && stream == context->default_stream)
        add_marks(&stream->follows, &context->blocking_work);
    else if (context && stream->is_blocking && context->default_stream)
        add_stream(&stream->follows, context->default_stream);
}

/* `stream` is NULL where the event takes in a whole context, or a stream that is not known. */
static void record_event(struct traced_event *event, struct traced_stream *stream)
{
    if (!event)
        return;
    array_clear(&event->follows);
    event->capture = stream && is_capturing(stream) ? stream->capture : NULL;
    event->is_in_graph |= event->capture != NULL;
    if (stream && !event->is_in_graph) {
        join_default_stream(stream);
        add_stream(&event->follows, stream);
    }
}

static void wait_for_event(const struct traced_event *event, struct traced_stream *stream)
{
    if (!event || !stream || is_capturing(stream))
        return;
    stream->capture = event->capture;
    add_marks(&stream->follows, &event->follows);
}

static void free_event(void *event)
{
    array_free(&((struct traced_event *)event)->follows);
}

static void destroy_event(const struct ordered_call *call)
{
    uint64_t handle = 0;
    struct traced_event *event =
        read_role(call, ROLE_EVENT, &handle) ? owning_map_get(&call->order->events, handle) : NULL;
    if (event) {
        free_event(event);
        *event = (struct traced_event){0};
    }
}

static void add_wait(const struct ordered_call *call)
{
    struct traced_event *event = event_of(call);
    struct traced_stream *stream = has_role(call->described, ROLE_STREAM) ? stream_of(call) : NULL;
    if (event) {
        end_marks(&event->follows);
    } else if (stream) {
        stream->last_ended = stream->last_sent;
        end_marks(&stream->follows);
    } else if (!has_role(call->described, ROLE_EVENT) && !has_role(call->described, ROLE_STREAM)) {
        end_work(call, context_of(call));
    }
}

static void set_capture(struct traced_stream *stream, bool begins)
{
    if (stream)
        stream->capture = begins ? stream : NULL;
}

/* ---- Work ---- */

static void begin_launch(const struct ordered_call *call, bool succeeded)
{
    struct traced_stream *stream = stream_of(call);
    struct traced_context *context = current_context(call);
    if (!stream && context && !context->unknown_stream)
        context->unknown_stream =
            new_stream(call->order, (struct traced_stream){.context = context, .is_unknown = true});
    stream = stream || !context ? stream : context->unknown_stream;
    if (stream && !stream->context)
        stream->context = context;
    if (stream && succeeded && !is_capturing(stream))
        join_default_stream(stream);
    call->thread->stream = stream;
}

static bool add_launch(struct stream_order *order, struct ordered_thread *thread, bool failed,
                       struct sent_launch *launch)
{
    struct traced_stream *stream = thread->stream;
    /* With CUDA_LAUNCH_BLOCKING, the launch that faults returns the error itself. */
    if (!stream || (failed && !thread->met_fault))
        return false;
    *launch =
        (struct sent_launch){stream, ++order->launches, thread->launch_start, thread->graph_stack};
    stream->last_sent = launch->number;
    if (stream->is_blocking && stream->context)
        add_stream(&stream->context->blocking_work, stream);
    return true;
}

/* Whether it waits is known only with its direction. */
static void begin_copy(const struct ordered_call *call)
{
    struct traced_stream *stream = has_role(call->described, ROLE_STREAM) ? NULL : stream_of(call);
    if (stream) {
        join_default_stream(stream);
        add_stream(&call->thread->before_copy, stream);
    }
}

static void add_success(const struct ordered_call *call, enum meaning meaning)
{
    struct traced_event *event = NULL;
    switch (meaning) {
    case MEANING_CREATES_CONTEXT:
        name_context(call, NULL);
        set_context(call->thread, context_at(call->order, read_output(call)), true);
        break;
    case MEANING_RETAINS_PRIMARY:
        name_context(call, primary_of(call));
        break;
    case MEANING_SETS_DEVICE:
        set_context(call->thread, primary_of(call), false);
        break;
    case MEANING_SETS_CONTEXT:
    case MEANING_PUSHES_CONTEXT:
        switch_context(call, meaning == MEANING_PUSHES_CONTEXT);
        break;
    case MEANING_POPS_CONTEXT:
        pop_context(call->thread);
        break;
    case MEANING_DESTROYS_CONTEXT:
        end_work(call, context_of(call));
        if (context_of(call) == current_context(call))
            pop_context(call->thread);
        break;
    case MEANING_RESETS_PRIMARY:
        end_work(call, primary_of(call));
        break;
    case MEANING_CREATES_STREAM:
        create_stream(call);
        break;
    case MEANING_DESTROYS_STREAM:
        destroy_stream(call);
        break;
    case MEANING_BEGINS_CAPTURE:
    case MEANING_ENDS_CAPTURE:
        set_capture(stream_of(call), meaning == MEANING_BEGINS_CAPTURE);
        break;
    case MEANING_RECORDS_EVENT:
        record_event(event_of(call), stream_of(call));
        break;
    case MEANING_ORDERS_CONTEXT:
        record_event(event_of(call), NULL);
        break;
    case MEANING_WAITS_FOR_EVENT:
        wait_for_event(event_of(call), stream_of(call));
        break;
    case MEANING_DESTROYS_OBJECT:
        destroy_event(call);
        break;
    case MEANING_WAITS:
    case MEANING_POLLS:
        add_wait(call);
        break;
    case MEANING_COPIES:
        begin_copy(call);
        break;
    default:
        if (has_trait(call->described, TRAIT_OF_GRAPH) && (event = event_of(call))) {
            event->is_in_graph = true;
            array_clear(&event->follows);
        }
    }
}

/* A call of cudart and the driver's call inside it say the same, which does no harm. */
static void add_call(struct stream_order *order, struct ordered_thread *thread,
                     const struct trace_event *event)
{
    const struct api_encoded_call *encoded = &event->call.encoded;
    const struct function_note *note = function_note(&order->notes, encoded->function);
    struct ordered_call call = {order, thread, event->thread, encoded, note->described};
    bool succeeded = encoded->returned && !api_failed(encoded->function, encoded->result);
    if (note->sends_work)
        array_clear(&thread->before_copy);
    if (!note->described)
        return;
    if (runs_kernels(note->described)) {
        thread->launch_start = event->time;
        thread->graph_stack = note->meaning == MEANING_LAUNCHES_GRAPH ? event->stack : NULL;
        thread->met_fault = api_is_sticky(encoded->result);
        begin_launch(&call, succeeded);
    } else if (succeeded) {
        add_success(&call, note->meaning);
    }
}

static void free_thread(void *record)
{
    struct ordered_thread *thread = record;
    array_free(&thread->contexts);
    array_free(&thread->before_copy);
    map_free(&thread->own_streams);
    *thread = (struct ordered_thread){0};
}

bool stream_order_add(struct stream_order *order, const struct trace_event *event,
                      struct sent_launch *launch)
{
    struct ordered_thread *thread =
        record_at(order, &order->threads, event->thread, sizeof *thread);
    if (!thread)
        return false;
    if (event->kind == TRACE_CALL)
        add_call(order, thread, event);
    else if (event->kind == TRACE_NEW_THREAD)
        free_thread(thread);
    else if (event->kind == TRACE_COUNTED && event->counted.direction == COPY_DIRECTIONS)
        return add_launch(order, thread, event->counted.failed, launch);
    else if (event->kind == TRACE_COUNTED && event->counted.direction == COPY_DEVICE_TO_HOST
             && event->counted.bytes > 0)
        end_marks(&thread->before_copy);
    return false;
}

static void free_context(void *context)
{
    array_free(&((struct traced_context *)context)->blocking_work);
}

void stream_order_free(struct stream_order *order)
{
    ARRAY_EACH (stream, &order->streams) {
        array_free(&(*stream)->follows);
        free(*stream);
    }
    array_free(&order->streams);
    array_free(&order->notes);
    map_free(&order->handles);
    map_free(&order->primaries);
    owning_map_free(&order->events, free_event);
    owning_map_free(&order->contexts, free_context);
    owning_map_free(&order->threads, free_thread);
}
