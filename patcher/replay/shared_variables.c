#include "replay/internal.h"

bool constants_follow(struct replay *replay, struct replayed_module *module)
{
    return (module->constants.count == 0 && module->replacement_constants.count == 0)
        || map_put(&replay->with_constants, module->record.module.id, module)
        || error_set(replay->error, "out of memory");
}

/* Its range is empty, with an error, if it is not there. */
static struct range find_owned(struct replay *replay, struct replayed_module *module,
                               const struct record_shared_variable *shared)
{
    struct replayed_module *owner = map_get(&replay->modules, shared->owner);
    const char *name = index_name(replay->index, shared->owner_name);
    if (!owner || owner == module || owner->context != module->context
        || (module->owner && module->owner != shared->owner)) {
        (void)recording_damaged(replay->error, "a shared variable has no image");
        return (struct range){0};
    }
    module->owner = shared->owner;
    struct range range = module_variable(owner, name);
    if (range.size != shared->size)
        error_format(replay->error, "on this GPU, the image has no such variable as %s", name);
    return range.size == shared->size ? range : (struct range){0};
}

bool shared_variables_bind(struct replay *replay, struct replayed_module *module,
                           struct buffer *image)
{
    ARRAY_EACH (shared, &replay->index->shared_variables) {
        if (shared->module != module->record.module.id)
            continue;
        const char *name = index_name(replay->index, shared->name);
        struct range range = find_owned(replay, module, shared);
        if (range.size == 0
            || !(shared->is_constant || cubin_bind(image, name, range.address, replay->error)))
            return false;
        if (!module_set_variable(module, name, range))
            return error_set(replay->error, "out of memory");
    }
    return true;
}

bool shared_variables_list_constants(struct replay *replay, struct replayed_module *module)
{
    ARRAY_EACH (shared, &replay->index->shared_variables) {
        if (shared->module != module->record.module.id || !shared->is_constant)
            continue;
        const char *name = index_name(replay->index, shared->name);
        struct constant_copy copy = {.from = module_variable(module, name).address};
        if (!must(replay->error, cuModuleGetGlobal_v2, &copy.to, &copy.size, module->handle, name))
            return false;
        if (copy.size != shared->size)
            return recording_damaged(replay->error, "a shared variable has another size");
        if (!array_push(&module->constants, copy))
            return error_set(replay->error, "out of memory");
    }
    return constants_follow(replay, module);
}

static bool send(struct replay *replay, const struct replayed_module *module,
                 const struct constant_copies *copies, void *stream)
{
    if (module->owner && !map_get(&replay->modules, module->owner))
        return true;
    ARRAY_EACH (copy, copies) {
        if (!must(replay->error, cuMemcpyDtoDAsync_v2, copy->to, copy->from, copy->size, stream))
            return false;
    }
    return true;
}

bool constants_copy(struct replay *replay, const struct replayed_kernel *kernel, void *stream)
{
    const struct replayed_module *module = kernel ? kernel->module : NULL;
    if (kernel)
        return send(replay, module,
                    kernel->replaced ? &module->replacement_constants : &module->constants, stream);
    for (size_t cursor = 0; (module = map_next(&replay->with_constants, &cursor, NULL));) {
        if (module->context == replay->context
            && !(send(replay, module, &module->constants, stream)
                 && send(replay, module, &module->replacement_constants, stream)))
            return false;
    }
    return true;
}
