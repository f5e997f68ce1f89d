#include "replay/find/internal.h"

#include <string.h>

#include "base/demangle.h"
#include "base/text.h"

static bool has_any(const char *name, const char *const *parts)
{
    while (*parts && !strcasestr(name, *parts))
        parts++;
    return *parts != NULL;
}

#define HAS_ANY(name, ...) has_any(name, (const char *const[]){__VA_ARGS__, NULL})

/* Whether the name has this word, and then text that starts with one of `followers`. */
static bool has_word(const char *name, const char *word, const char *const *followers)
{
    size_t length = strlen(word);
    for (const char *at = name; (at = strstr(at, word)); at += length) {
        if ((at > name && text_is_in_name(at[-1])) || text_is_in_name(at[length]))
            continue;
        for (const char *const *each = followers; *each; each++) {
            if (text_starts_with(at + length, *each))
                return true;
        }
    }
    return false;
}

#define HAS_WORD(name, word, ...) has_word(name, word, (const char *const[]){__VA_ARGS__, NULL})

/* A type in C++, or a part of a name such as a library gives its kernels. */
struct kernel_types kernel_types_of(const char *name)
{
    static const char *const integers[] = {"int", "long", "short", "char", "bool"};
    struct kernel_types types = {0};
    struct buffer plain = {0};
    demangle(&plain, name ? name : "");
    name = buffer_text(&plain);
    if (HAS_ANY(name, "half", "float16", "f16", "fp16", "hgemm")
        || HAS_WORD(name, "short", "*", " const*"))
        types.floats |= FLOATS_16;
    if (HAS_WORD(name, "float", "")
        || HAS_ANY(name, "float2", "float3", "float4", "f32", "fp32", "sgemm"))
        types.floats |= FLOATS_32;
    if (HAS_ANY(name, "double", "float64", "f64", "fp64", "dgemm"))
        types.floats |= FLOATS_64;
    for (size_t i = 0; i < COUNT_OF(integers); i++)
        types.has_integers |= HAS_WORD(name, integers[i], "*", " const*", ">");
    types.points_to_int = HAS_WORD(name, "int", "*");
    buffer_free(&plain);
    return types;
}
