#include "cudart/internal.h"

/* 1000 * major + 10 * minor, in the 16 bits that a manifest has for it. */
static bool is_version(int64_t number)
{
    return number >= 5000 && number <= UINT16_MAX && number % 10 == 0 && number % 1000 < 300;
}

/* False if the function stores another version than the one already known. */
static bool note_version(const struct function_summary *summary, unsigned *version)
{
    for (size_t i = 0; i < summary->stored_count; i++) {
        if (!is_version(summary->stored[i]))
            continue;
        if (*version && *version != summary->stored[i])
            return false;
        *version = (unsigned)summary->stored[i];
    }
    return true;
}

unsigned version_of(const struct finder *finder, const struct named_run *run)
{
    const struct named_function *function = named_find(run, "cudaRuntimeGetVersion");
    struct function_summary entry;
    unsigned version = 0;
    if (!function
        || !finder->arch->summarize(&entry, &finder->decoder, finder_code(finder, function->index))
        || entry.indirect_calls < CALLBACKS || !note_version(&entry, &version))
        return 0;

    for (size_t i = 0; i < entry.callee_count && !version; i++) {
        struct machine_code code = finder_code_at(finder, entry.callees[i]);
        struct function_summary callee;
        if (code.address != run->state_getter && code.size <= LARGEST_ENTRY
            && finder->arch->summarize(&callee, &finder->decoder, code)
            && !note_version(&callee, &version))
            return 0;
    }
    return version;
}
