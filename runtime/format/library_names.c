#include "format/library_names.h"

#include <string.h>

#include "base/text.h"

bool library_is_named(const char *soname, const char *stem)
{
    if (!text_starts_with(soname, stem))
        return false;
    const char *rest = soname + strlen(stem);
    if (*rest == '-')
        rest += 1 + strspn(rest + 1, "0123456789abcdef");
    return text_starts_with(rest, ".so");
}

bool library_is_ignored(const char *soname)
{
    static const char *const aside[] = {
        "libc.so.6",  "libdl.so.2",      "ld-linux",   "libcupti",
        "libnvidia-", "libcudadebugger", "libnvperf_",
    };
    for (size_t i = 0; i < COUNT_OF(aside); i++) {
        if (text_starts_with(soname, aside[i]))
            return true;
    }
    return false;
}
