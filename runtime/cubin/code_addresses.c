/* Which variables start with the address of a function in them. */
#include "cubin/internal.h"

bool cubin_holds_code_address(const struct cubin *cubin, const char *variable)
{
    struct cubin_symbol holder = cubin_find_symbol(cubin, variable);
    for (size_t i = 1; holder.section && i < cubin->section_count; i++) {
        struct cubin_section table = cubin_section(cubin, i);
        size_t count = table.header.sh_info == holder.section ? cubin_relocation_count(&table) : 0;
        for (size_t at = 0; at < count; at++) {
            struct cubin_relocation relocation = cubin_relocation(&table, at);
            if (relocation.offset - holder.entry.st_value < holder.entry.st_size
                && ELF64_ST_TYPE(cubin_symbol(cubin, relocation.symbol).entry.st_info) == STT_FUNC)
                return true;
        }
    }
    return false;
}
