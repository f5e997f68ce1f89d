#include "replay/internal.h"

bool context_enter(struct replay *replay, struct replay_context *context)
{
    if (replay->context == context)
        return true;
    replay->context = context;
    handles_use_context(context->serial);
    return must(replay->error, cuCtxSetCurrent, context->handle);
}

static bool create(struct replay *replay, uint64_t recorded)
{
    static uint64_t serial;
    struct replay_context *context = calloc(1, sizeof *context);
    if (!context)
        return error_set(replay->error, "out of memory");
    LIST_INSERT_HEAD(&replay->contexts, context, link);
    context->recorded = recorded;
    context->serial = ++serial;

    /* A new context goes on top of the thread's stack, and this one is to stay one deep. */
    return must(replay->error, cuCtxSetCurrent, NULL)
        && must(replay->error, cuCtxCreate_v2, &context->handle, 0, 0)
        && context_enter(replay, context)
        && must(replay->error, cuStreamCreate, &context->copy_stream, CU_STREAM_NON_BLOCKING);
}

struct replay_context *context_find(const struct replay *replay, uint64_t recorded)
{
    struct replay_context *context = NULL;
    LIST_FOREACH (context, &replay->contexts, link) {
        if (context->recorded == recorded)
            break;
    }
    return context;
}

bool context_use(struct replay *replay, uint64_t recorded)
{
    struct replay_context *context = context_find(replay, recorded);
    if (!context && recorded && (context = context_find(replay, 0)))
        context->recorded = recorded;
    if (!context && !recorded)
        context = replay->context ? replay->context : LIST_FIRST(&replay->contexts);
    return context ? context_enter(replay, context) : create(replay, recorded);
}

bool play_context(struct replay *replay, const struct record *record)
{
    return context_use(replay, record->value);
}

bool contexts_synchronize(struct replay *replay)
{
    struct replay_context *current = replay->context;
    struct replay_context *each = NULL;
    LIST_FOREACH (each, &replay->contexts, link) {
        if (each->captures <= 0
            && !(context_enter(replay, each) && must(replay->error, cuCtxSynchronize)))
            return false;
    }
    return !current || context_enter(replay, current);
}

bool contexts_capture(const struct replay *replay)
{
    const struct replay_context *each = NULL;
    LIST_FOREACH (each, &replay->contexts, link) {
        if (each->captures > 0)
            return true;
    }
    return false;
}

void context_destroy(struct replay *replay, struct replay_context *context)
{
    handles_end_context(context->serial);
    drive(cuCtxDestroy_v2, context->handle);
    LIST_REMOVE(context, link);
    replay->context = NULL;
    map_free(&context->free_events);
    array_free(&context->timers);
    free(context->prober);
    ARRAY_EACH (buffer, &context->staging)
        free(*buffer);
    array_free(&context->staging);
    free(context);
}
