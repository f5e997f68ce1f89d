#include "format/library_names.h"

#include <stdlib.h>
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

enum cupatch_api library_api(const char *soname)
{
    if (library_is_named(soname, "libcuda"))
        return CUPATCH_DRIVER_API;
    if (library_is_named(soname, "libnvrtc") || library_is_named(soname, "libnvrtc.alt"))
        return CUPATCH_NVRTC_API;
    return library_is_named(soname, "libcudart") ? CUPATCH_RUNTIME_API : 0;
}

int library_cudart_version(const char *soname)
{
    const char *suffix = library_api(soname) == CUPATCH_RUNTIME_API ? strstr(soname, ".so.") : NULL;
    return suffix ? (int)(strtoul(suffix + strlen(".so."), NULL, 10) % 1000) * 1000 : 0;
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
