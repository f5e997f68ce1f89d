#include "dispatch/layers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "api/table.h"

#define FIRST_HOOK_RANK 4U
#define RANKS_FOR_HOOKS 0x10000U

static struct layer *layers;

struct layer *layers_first(void)
{
    return layers;
}

static struct layer *layer_of_rank(uint32_t rank)
{
    struct layer **place = &layers;
    while (*place && (*place)->rank < rank)
        place = &(*place)->next;
    if (*place && (*place)->rank == rank)
        return *place;

    struct layer *layer = calloc(1, sizeof *layer);
    if (layer) {
        layer->rank = rank;
        layer->next = *place;
        *place = layer;
    }
    return layer;
}

struct layer *layers_place(enum cupatch_place place, bool built_in)
{
    struct layer *layer =
        layer_of_rank(2 * place + !built_in + (place >= CUPATCH_AFTER_HOOKS ? RANKS_FOR_HOOKS : 0));
    if (layer)
        layer->built_in = built_in;
    return layer;
}

struct layer *layers_add_library(const char *name)
{
    static uint32_t libraries;
    struct layer *layer = layer_of_rank(FIRST_HOOK_RANK + libraries++);
    if (layer)
        layer->name = strdup(name);
    return layer && layer->name ? layer : NULL;
}

static bool add_observer(struct layer *layer, const void *observer, size_t size)
{
    struct observer *copy = layer ? calloc(1, sizeof *copy) : NULL;
    if (copy)
        layer->observers[layer->observer_count++] = memcpy(copy, observer, size);
    return copy != NULL;
}

bool layers_add_observer(const struct cupatch_observer *observer, struct error *error)
{
    if (observer->struct_size < offsetof(struct cupatch_observer, exit) + sizeof observer->exit)
        return error_set(error, "an observer's struct_size is not set; give it its sizeof");
    if (observer->place > CUPATCH_INSIDE)
        return error_set(error, "an observer's place, %u, is not known", observer->place);
    struct layer *layer = layers_place(observer->place, false);
    if (layer && layer->observer_count == OBSERVER_LIMIT)
        return error_set(error, "more than %d observers in one place", OBSERVER_LIMIT);
    return add_observer(layer, observer, MIN(observer->struct_size, sizeof *observer))
        || error_set(error, "out of memory");
}

bool layers_add_built_in(struct observer observer)
{
    return add_observer(layers_place(observer.callbacks.place, true), &observer, sizeof observer);
}

bool layer_add_hook(struct layer *layer, const struct hook *hook, struct error *error)
{
    ARRAY_EACH (old, &layer->hooks) {
        if (strcmp(old->symbol, hook->symbol) == 0 && old->cuda_version == hook->cuda_version)
            return error_set(error, "it hooks %s twice; keep one", hook->symbol);
    }
    return array_push(&layer->hooks, *hook) || error_set(error, "out of memory");
}

static bool has_name(const struct hook *hook, const char *name)
{
    size_t length = api_name_length(hook->symbol);
    return strncmp(hook->symbol, name, length) == 0 && name[length] == '\0';
}

/* A shim needs no signature to stand in for the very symbol that it defines. */
static bool has_signature(const struct hook *hook, const struct cupatch_function *function,
                          int version, bool is_exact)
{
    const struct cupatch_function *declared =
        api_find_symbol(hook->symbol, hook->cuda_version ? hook->cuda_version : version);
    if (function->flags & CUPATCH_UNKNOWN)
        return hook->port && is_exact && strcmp(hook->symbol, function->symbol) == 0;
    return declared && declared->signature == function->signature;
}

static void report_mismatch(const struct layer *layer, struct hook *hook,
                            const struct cupatch_function *function, int version)
{
    if (hook->mismatch_reported)
        return;
    hook->mismatch_reported = true;

    const char *cause = function->flags & CUPATCH_UNKNOWN ? "whose signature cupatch does not know"
                                                          : "which has another signature";
    if (version != 0)
        message("%s: its hook for %s is not called for %s of CUDA %d, %s", layer->name,
                hook->symbol, function->symbol, version / 1000, cause);
    else
        message("%s: its hook for %s is not called for %s, %s", layer->name, hook->symbol,
                function->symbol, cause);
}

const struct hook *layer_find_hook(struct layer *layer, const struct cupatch_function *function,
                                   int version, bool is_exact)
{
    struct hook *best = NULL;
    struct hook *misfit = NULL;

    ARRAY_EACH (hook, &layer->hooks) {
        if (!has_name(hook, function->name))
            continue;
        if (!has_signature(hook, function, version, is_exact))
            misfit = hook;
        else if (!best || strcmp(hook->symbol, function->symbol) == 0)
            best = hook;
    }
    if (misfit && !best)
        report_mismatch(layer, misfit, function, version);
    return best;
}
