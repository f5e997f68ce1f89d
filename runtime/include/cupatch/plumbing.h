/* What the macros of <cupatch/hook.h> are made of. No name here is part of the API. */
#ifndef CUPATCH_PLUMBING_H
#define CUPATCH_PLUMBING_H

#include <cupatch/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A hook or start function. Constructors list them, and the entry point hands them over. */
struct cupatch_part_ {
    struct cupatch_part_ *next;
    const char *symbol;
    cupatch_code code;
    uint32_t cuda_version;
};

struct cupatch_library_state_ {
    cupatch_code next;
    const struct cupatch_host *host;
    struct cupatch_part_ *parts;
};

/* Following the program's objects takes questions to the driver, so it is asked for only where code
 * uses them. That code leaves a byte in a section, whose start the linker then defines. */
extern char __start_cupatch_objects[] __attribute__((weak, visibility("hidden"))); /* NOLINT */

#define CUPATCH_USES_OBJECTS_                                                                      \
    static char cupatch_mark_ __attribute__((section("cupatch_objects"))) = 1;                     \
    __asm__ volatile("" : : "r"(&cupatch_mark_))

/* Both are weak, so that a library of many source files has one of each. */
extern struct cupatch_library_state_ cupatch_library_;
__attribute__((weak,
               visibility("hidden"))) struct cupatch_library_state_ cupatch_library_; /* NOLINT */

__attribute__((weak, visibility("default"))) const char *
cupatch_entry_v1(const struct cupatch_host *host);

const char *cupatch_entry_v1(const struct cupatch_host *host) /* NOLINT */
{
    const char *refusal = NULL;
    if (host->struct_size < sizeof *host)
        return "it was built for a later cupatch; patch with that release";
    cupatch_library_.host = host;
    cupatch_library_.next = host->next;
    if (__start_cupatch_objects)
        host->follow_objects();

    for (struct cupatch_part_ *part = cupatch_library_.parts; part && !refusal; part = part->next) {
        struct cupatch_hook hook = {sizeof hook, part->cuda_version, part->symbol, part->code};
        if (!part->symbol)
            refusal = ((const char *(*)(void))part->code)();
        else if (!host->add_hook(&hook))
            refusal = "a hook was refused";
    }
    return refusal;
}

/* Takes the first number in `version`. */
static inline void cupatch_add_part_(struct cupatch_part_ *part, const char *version)
{
    while (*version && (*version < '0' || *version > '9'))
        version++;
    for (; *version >= '0' && *version <= '9'; version++)
        part->cuda_version = part->cuda_version * 10 + (uint32_t)(*version - '0');

    struct cupatch_part_ **end = &cupatch_library_.parts;
    while (*end)
        end = &(*end)->next;
    *end = part;
}

#ifdef __cplusplus
}
#endif

#define CUPATCH_PART_(tag, symbol, code, version)                                                  \
    __attribute__((constructor)) static void cupatch_list_##tag(void)                              \
    {                                                                                              \
        static struct cupatch_part_ part = {NULL, symbol, (cupatch_code)(code), 0};                \
        cupatch_add_part_(&part, version);                                                         \
    }

#define CUPATCH_START_                                                                             \
    static const char *cupatch_start_(void);                                                       \
    CUPATCH_PART_(start, NULL, cupatch_start_, "")                                                 \
    static const char *cupatch_start_(void)

/* As text, a version macro need not be defined, and the headers can come in any order. */
#define CUPATCH_TEXT_(macro) CUPATCH_QUOTE_(macro)
#define CUPATCH_QUOTE_(words) #words
#define CUPATCH_CUDA_VERSION_ CUPATCH_TEXT_(CUDART_VERSION) " " CUPATCH_TEXT_(CUDA_VERSION)

/* Gives B where `probe` expands to `~, B`. */
#define CUPATCH_PICK_(probe, otherwise) CUPATCH_SECOND_(probe, otherwise, ~)
#define CUPATCH_SECOND_(first, second, ...) second

/* Calls `if_none` for a parameter list that is empty or `void`, else `if_some`. */
#define CUPATCH_BY_COUNT_(if_none, if_some, ...)                                                   \
    CUPATCH_PICK_(CUPATCH_PROBE_(if_none, __VA_ARGS__, ~), if_some)
#define CUPATCH_PROBE_(if_none, first, ...) CUPATCH_NONE_##first(if_none)
#define CUPATCH_NONE_(if_none) ~, if_none
#define CUPATCH_NONE_void(if_none) ~, if_none
#define CUPATCH_ONLY_(last, ...) last
#define CUPATCH_LIST_(last, ...) __VA_ARGS__
#define CUPATCH_LIST_AND_(last, ...) __VA_ARGS__, last
#define CUPATCH_PARAMETERS_(...)                                                                   \
    CUPATCH_BY_COUNT_(CUPATCH_ONLY_, CUPATCH_LIST_, __VA_ARGS__)(void, __VA_ARGS__)

/* A hook has one more parameter than CUDA's function. It is never passed or read: it only lends
 * CUPATCH_NEXT its type. */
#define CUPATCH_HEAD_(function, ...)                                                               \
    static cupatch_result_##function cupatch_hook_##function(                                      \
        CUPATCH_BY_COUNT_(CUPATCH_ONLY_, CUPATCH_LIST_AND_, __VA_ARGS__)(                          \
            cupatch_type_##function * cupatch_next_type_ __attribute__((unused)), __VA_ARGS__))

#define CUPATCH_HOOK_(function, ...)                                                               \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wdeprecated-declarations\"") \
        CUPATCH_TYPES_(function, CUPATCH_PARAMETERS_(__VA_ARGS__)) _Pragma("GCC diagnostic pop")   \
            CUPATCH_HEAD_(function, __VA_ARGS__);                                                  \
    CUPATCH_PART_(function, #function, cupatch_hook_##function, CUPATCH_CUDA_VERSION_)             \
    CUPATCH_HEAD_(function, __VA_ARGS__)

#ifdef __cplusplus

template <typename Type> Type cupatch_value_();

/* cuda_runtime.h overloads many functions with templates that would take a wrong signature. A
 * second declaration with C linkage does not. */
#define CUPATCH_TYPES_(function, ...)                                                              \
    template <typename... Types>                                                                   \
    auto cupatch_call_##function(void (*)(Types...))                                               \
        ->decltype(function(cupatch_value_<Types>()...));                                          \
    typedef decltype(cupatch_call_##function(                                                      \
        static_cast<void (*)(__VA_ARGS__)>(nullptr))) cupatch_result_##function;                   \
    typedef cupatch_result_##function cupatch_type_##function(__VA_ARGS__);                        \
    extern "C" cupatch_type_##function function;

#else

/* C cannot ask for a result's type. The error enums are compatible with unsigned; these functions
 * return something else. */
#define CUPATCH_RETURNS_cudaCreateChannelDesc ~, struct cudaChannelFormatDesc
#define CUPATCH_RETURNS_cudaGetErrorName ~, const char *
#define CUPATCH_RETURNS_cudaGetErrorString ~, const char *
#define CUPATCH_RETURNS_nvrtcGetErrorString ~, const char *
#define CUPATCH_RETURNS___cudaInitModule ~, char
#define CUPATCH_RETURNS___cudaRegisterFatBinary ~, void **
#define CUPATCH_RETURNS___cudaRegisterFatBinaryEnd ~, void
#define CUPATCH_RETURNS___cudaRegisterFunction ~, void
#define CUPATCH_RETURNS___cudaRegisterHostVar ~, void
#define CUPATCH_RETURNS___cudaRegisterManagedVar ~, void
#define CUPATCH_RETURNS___cudaRegisterSurface ~, void
#define CUPATCH_RETURNS___cudaRegisterTexture ~, void
#define CUPATCH_RETURNS___cudaRegisterUnifiedTable ~, void
#define CUPATCH_RETURNS___cudaRegisterVar ~, void
#define CUPATCH_RETURNS___cudaUnregisterFatBinary ~, void

#define CUPATCH_TYPES_(function, ...)                                                              \
    typedef CUPATCH_PICK_(CUPATCH_RETURNS_##function, unsigned) cupatch_result_##function;         \
    typedef __typeof__(function) cupatch_type_##function;                                          \
    _Static_assert(__builtin_types_compatible_p(cupatch_type_##function,                           \
                                                cupatch_result_##function(__VA_ARGS__)),           \
                   "the parameters of this hook are not those that CUDA declares for " #function);

#endif

#endif
