#include "cuda/jit_options.h"

#include "base/array.h"

/* A test holds this to every option in the API tables. */
static const enum jit_effect effects[] = {
    [CU_JIT_WALL_TIME] = JIT_NO_EFFECT,
    [CU_JIT_INFO_LOG_BUFFER] = JIT_NO_EFFECT,
    [CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES] = JIT_NO_EFFECT,
    [CU_JIT_ERROR_LOG_BUFFER] = JIT_NO_EFFECT,
    [CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES] = JIT_NO_EFFECT,
    [CU_JIT_LOG_VERBOSE] = JIT_NO_EFFECT,
    [CU_JIT_TARGET_FROM_CUCONTEXT] = JIT_NO_EFFECT, /* the default */
    [CU_JIT_SPLIT_COMPILE] = JIT_NO_EFFECT,
    [CU_JIT_BINARY_LOADER_THREAD_COUNT] = JIT_NO_EFFECT,

    [CU_JIT_MAX_REGISTERS] = JIT_NUMBER,
    [CU_JIT_THREADS_PER_BLOCK] = JIT_NUMBER,
    [CU_JIT_OPTIMIZATION_LEVEL] = JIT_NUMBER,
    [CU_JIT_TARGET] = JIT_NUMBER,
    [CU_JIT_FALLBACK_STRATEGY] = JIT_NUMBER,
    [CU_JIT_GENERATE_DEBUG_INFO] = JIT_NUMBER,
    [CU_JIT_GENERATE_LINE_INFO] = JIT_NUMBER,
    [CU_JIT_CACHE_MODE] = JIT_NUMBER,
    [CU_JIT_NEW_SM3X_OPT] = JIT_NUMBER,
    [CU_JIT_FAST_COMPILE] = JIT_NUMBER,
    [CU_JIT_LTO] = JIT_NUMBER,
    [CU_JIT_FTZ] = JIT_NUMBER,
    [CU_JIT_PREC_DIV] = JIT_NUMBER,
    [CU_JIT_PREC_SQRT] = JIT_NUMBER,
    [CU_JIT_FMA] = JIT_NUMBER,
    [CU_JIT_OPTIMIZE_UNUSED_DEVICE_VARIABLES] = JIT_NUMBER,
    [CU_JIT_POSITION_INDEPENDENT_CODE] = JIT_NUMBER,
    [CU_JIT_MIN_CTA_PER_SM] = JIT_NUMBER,
    [CU_JIT_MAX_THREADS_PER_BLOCK] = JIT_NUMBER,
    [CU_JIT_OVERRIDE_DIRECTIVE_VALUES] = JIT_NUMBER,

    [CU_JIT_GLOBAL_SYMBOL_NAMES] = JIT_LIST,
    [CU_JIT_GLOBAL_SYMBOL_ADDRESSES] = JIT_LIST,
    [CU_JIT_GLOBAL_SYMBOL_COUNT] = JIT_LIST_LENGTH,
    [CU_JIT_REFERENCED_KERNEL_NAMES] = JIT_LIST,
    [CU_JIT_REFERENCED_KERNEL_COUNT] = JIT_LIST_LENGTH,
    [CU_JIT_REFERENCED_VARIABLE_NAMES] = JIT_LIST,
    [CU_JIT_REFERENCED_VARIABLE_COUNT] = JIT_LIST_LENGTH,
};

struct jit_options jit_options_of(const struct cupatch_call *call)
{
    unsigned names = parameter_with(call->function, ROLE_JIT_NAMES);
    return (struct jit_options){(unsigned)number_in_role(call, ROLE_JIT_COUNT),
                                (int *)number_argument(call, names),
                                (void **)number_argument(call, names + 1)};
}

enum jit_effect jit_option_effect(uint64_t name)
{
    return name < COUNT_OF(effects) ? effects[name] : JIT_UNKNOWN;
}

/* An empty list changes nothing. */
bool jit_option_is_opaque(uint64_t name, const void *value)
{
    enum jit_effect effect = jit_option_effect(name);
    return effect == JIT_UNKNOWN || (effect == JIT_LIST_LENGTH && (uint32_t)(uintptr_t)value > 0);
}

bool jit_options_preserve_image(const struct jit_options *options)
{
    for (unsigned i = 0; options->names && options->values && i < options->count; i++) {
        if (options->names[i] == CU_LIBRARY_BINARY_IS_PRESERVED)
            return options->values[i] != NULL;
    }
    return false;
}
