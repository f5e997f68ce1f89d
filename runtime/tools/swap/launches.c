/* Gives the driver a replacement in place of the kernel that the program launches. */
#include "tools/swap/swap.h"

/* One that the replacement refuses, such as a cluster shape that it fixes itself, stays its own. */
void attributes_inherit(struct replacement *replacement, const struct original *original)
{
    static const int settable[] = {
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
        CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    };
    unsigned long changes = kernel_attribute_changes;
    if (replacement->attributes == changes)
        return;
    for (size_t i = 0; i < COUNT_OF(settable); i++) {
        int wanted = 0;
        int present = 0;
        if (cuda.cuFuncGetAttribute(&wanted, settable[i], original->function) == 0
            && cuda.cuFuncGetAttribute(&present, settable[i], replacement->function) == 0
            && present != wanted)
            cuda.cuFuncSetAttribute(replacement->function, settable[i], wanted);
    }
    const struct kernel *library_kernel = original->record->library_kernel;
    int config = original->record->cache_config;
    if (config || (library_kernel && (config = library_kernel->cache_config)))
        cuda.cuFuncSetCacheConfig(replacement->function, config - 1);
    replacement->attributes = changes;
}

static inline void *substitute(struct work *work, struct original *original,
                               const struct replacement *replacement)
{
    work_set_kernel(work, replacement->function);
    return original;
}

/* The oldest launches keep their arguments in the function, so only that function can run them. */
static inline bool passes_arguments(const struct work *work)
{
    return parameter_with(work->call->function, ROLE_ARGUMENTS) != NO_PARAMETER;
}

/* A CUkernel runs in the context of its stream, which need not be asked for while there is one. */
static inline struct original *sure_original(const struct kernel *kernel)
{
    bool is_sure = kernel && !(kernel->is_library_kernel && contexts_are_several);
    return is_sure ? kernel->object.slots[TOOL_SWAP] : NULL;
}

static inline bool runs_as_it_is(const struct original *original)
{
    return original && !original->replacement && original->settled;
}

/* A capture gets the original: graphs are dealt with as they are launched. */
__attribute__((noinline)) static void *consider(struct work *work)
{
    if (watcher_rests && work_state(work) == STREAM_RUNS)
        watcher_settle();
    if (work->kind == CUPATCH_WORK_GRAPH) {
        graph_begin(work);
        return NULL;
    }
    replacement_let_go();
    struct original *original = sure_original(work_kernel(work));
    if (runs_as_it_is(original) || !passes_arguments(work) || work_state(work) != STREAM_RUNS)
        return NULL;
    const uint32_t *block = work_launch(work)->block;
    uint64_t threads = (uint64_t)block[0] * block[1] * block[2];
    if (!original && !(original = original_get(work_kernel(work), work_context(work), threads)))
        return NULL;
    if (!original->settled) {
        watcher_settle();
        original->settled = true;
    }
    struct replacement *replacement = replacement_hold(original);
    if (!replacement || replacement->refused
        || loaded_file_copy_constants(replacement->loaded, work->stream) != 0) {
        replacement_let_go();
        return NULL;
    }
    attributes_inherit(replacement, original);
    return substitute(work, original, replacement);
}

/* The usual cases call nothing. */
void *launch_begin(struct work *work)
{
    bool is_usual = work->known & KNOWN_KERNEL && !watcher_rests;
    struct original *original = is_usual ? sure_original(work->kernel) : NULL;
    struct replacement *replacement = original ? original->replacement : NULL;
    if (!replacement)
        return original && original->settled ? NULL : consider(work);
    struct hazard_pointer *hazard = own_hazard_pointer;
    if (hazard && replacement_try_hold(hazard, original, replacement)
        && replacement->attributes == kernel_attribute_changes && !replacement->refused
        && replacement->loaded->constants.count == 0 && passes_arguments(work)
        && streams_maybe_capturing == 0)
        return substitute(work, original, replacement);
    return consider(work);
}

/* If the original fails too, the fault is the program's, and so is the error. */
__attribute__((noinline)) static void fall_back(struct work *work, const struct original *original)
{
    struct replacement *replacement = ((struct hazard_pointer *)own_hazard_pointer)->replacement;
    int refusal = (int)work->call->result;
    work_resend(work, TOOL_SWAP);
    if (work->call->result == 0 && !atomic_exchange(&replacement->refused, true))
        message("%s: its %s cannot be launched as the program asks (%s); the original runs instead",
                replacement->loaded->path, buffer_text(&original->kernel.name.text),
                driver_error(refusal));
    replacement_let_go();
}

void launch_end(struct work *work, void *original)
{
    work_set_kernel(work, work->handle);
    if (work->call->result != 0)
        fall_back(work, original);
    else
        replacement_let_go();
}
