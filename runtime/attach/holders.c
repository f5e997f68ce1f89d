/*
 * No import may be left leading into a hooks library that has gone. The loader keeps the library
 * for as long as any DSO whose __gmon_start__ it has bound there, so such a DSO is safe to follow.
 */
#include "attach/internal.h"

#include <string.h>

#include "base/namespace.h"

static bool asked;
static bool is_needed_for_good;

static const char *name_of(const struct dso *dso, const Elf64_Rela *relocation)
{
    return dso->strings + dso->symbols[ELF64_R_SYM(relocation->r_info)].st_name;
}

static bool would_be_retargeted(const struct dso *dso, struct dso_relocations relocations)
{
    for (size_t i = 0; i < relocations.count; i++) {
        const char *name = name_of(dso, &relocations.entries[i]);
        if (api_of_name(name) || lookup_is_named(name))
            return true;
    }
    return false;
}

bool holders_may_follow(const struct dso *dso)
{
    if (!namespace_is_apart())
        return true;
    for (size_t i = 0; i < dso->data.count; i++) {
        const Elf64_Rela *relocation = &dso->data.entries[i];
        if (strcmp(name_of(dso, relocation), "__gmon_start__") == 0)
            return *(const cupatch_code *)(dso->base + relocation->r_offset) == __gmon_start__;
    }

    /* It has no start-up code, and only the library's staying makes it safe. */
    is_needed_for_good |=
        !asked && (would_be_retargeted(dso, dso->data) || would_be_retargeted(dso, dso->plt));
    return is_needed_for_good;
}

bool process_needs_cupatch_for_good(void)
{
    asked = true;
    return is_needed_for_good;
}
