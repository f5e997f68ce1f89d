#include "settings/settings.h"

#include <inttypes.h>
#include <string.h>

/* A smaller number without a unit was not meant as bytes. */
#define FEWEST_BARE_BYTES 1000

#define SMALLEST_HEAP 65536

bool memory_limit_parse(const char *text, uint64_t *bytes, struct error *error)
{
    static const char *const no_limit[] = {"off", "no", "false", "none", "unlimited"};
    *bytes = MEMORY_LIMIT_NONE;
    for (size_t i = 0; i < COUNT_OF(no_limit); i++) {
        if (text_is_word(text, no_limit[i]))
            return true;
    }
    if (!text_parse_size(text, bytes))
        return error_set(error, "not a size; write one such as 4G, 1.5G or 512M, or off");
    if (*bytes == 0)
        return error_set(error, "every allocation would fail; for no limit, write off");
    if (*bytes < FEWEST_BARE_BYTES && !strpbrk(text, "BbKk"))
        return error_set(error, "it has no unit; write %" PRIu64 "G, %" PRIu64 "M or %" PRIu64 "B",
                         *bytes, *bytes, *bytes);
    return true;
}

bool device_heap_parse(const char *text, uint64_t *bytes, struct error *error)
{
    *bytes = 0;
    if (value_is_none(text))
        return true;
    if (!text_parse_size(text, bytes))
        return error_set(error, "not a size; write one such as 1G or 256M");
    return *bytes >= SMALLEST_HEAP
        || error_set(error, "too small for a heap; write a size with its unit, such as 256M");
}

bool memcheck_parse(const char *text, enum guarded_side *side, struct error *error)
{
    bool on = false;
    *side = text && text_is_word(text, "before") ? GUARD_START : GUARD_NONE;
    if (!text || *side == GUARD_START)
        return true;
    bool is_flag = text_parse_flag(text, &on);
    *side = on ? GUARD_END : GUARD_NONE;
    return is_flag || error_set(error, "use 1, before or 0");
}

bool memcheck_align_parse(const char *text, uint64_t *bytes, struct error *error)
{
    *bytes = 256;
    return !text
        || (text_parse_size(text, bytes) && *bytes >= 16 && *bytes <= 512
            && (*bytes & (*bytes - 1)) == 0)
        || error_set(error, "use 16, 32, 64, 128, 256 or 512");
}

bool settings_check_memory(const struct settings *settings)
{
    const char *allocator = settings_text(settings, SETTING_DEVICE_MALLOC);
    return settings_text(settings, SETTING_MEMCHECK)
        || (allocator && device_allocator_of(allocator) == ALLOCATOR_CHECK);
}

enum device_allocator device_allocator_of(const char *text)
{
    if (text_is_word(text, "stats"))
        return ALLOCATOR_STATS;
    if (text_is_word(text, "pool"))
        return ALLOCATOR_POOL;
    if (text_is_word(text, "check"))
        return ALLOCATOR_CHECK;
    return value_is_none(text) ? ALLOCATOR_OFF : ALLOCATOR_FILE;
}

bool device_allocator_check(const char *text, struct error *error)
{
    return device_allocator_of(text) != ALLOCATOR_FILE || strpbrk(text, "./")
        || error_set(error, "write stats, pool, check, or the name of a .cu, .ptx or .cubin file");
}
