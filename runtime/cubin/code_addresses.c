#include "cubin/code_addresses.h"

#include <string.h>

#include "cubin/internal.h"

#define ADDRESS_SIZE 8

static void widen(struct code_span *span, struct code_span more)
{
    if (more.end > 0 && (span->end == 0 || more.start < span->start))
        span->start = more.start;
    if (more.end > span->end)
        span->end = more.end;
}

struct code_span cubin_addresses(const struct cubin *cubin, struct cubin_symbol holder,
                                 bool only_code)
{
    struct code_span span = {0};
    for (size_t i = 1; holder.section && i < cubin->section_count; i++) {
        struct cubin_section table = cubin_section(cubin, i);
        size_t count = table.header.sh_info == holder.section ? cubin_relocation_count(&table) : 0;
        for (size_t at = 0; at < count; at++) {
            struct cubin_relocation relocation = cubin_relocation(&table, at);
            uint64_t offset = relocation.offset - holder.entry.st_value;
            if (offset < holder.entry.st_size
                && (!only_code
                    || ELF64_ST_TYPE(cubin_symbol(cubin, relocation.symbol).entry.st_info)
                           == STT_FUNC))
                widen(&span, (struct code_span){offset, offset + ADDRESS_SIZE});
        }
    }
    return span;
}

struct code_span cubin_code_addresses(const struct cubin *cubin, const char *variable)
{
    return cubin_addresses(cubin, cubin_find_symbol(cubin, variable), true);
}

/* What follows the `=` of a variable's definition, up to its `;`. Empty if it has none. */
static struct ptx_text initializer_of(struct ptx_text rest, const char *variable)
{
    struct ptx_text token;
    bool named = false;
    while (ptx_next_token(&rest, &token) && !(named && ptx_is(token, "="))) {
        if (ptx_is(token, variable))
            named = true;
        else if (strchr(";,}", *token.start))
            named = false;
    }
    const char *end = memchr(rest.start, ';', rest.size);
    return (struct ptx_text){rest.start, end ? (size_t)(end - rest.start) : 0};
}

/* As in ".target sm_90, debug". */
static bool has_debug_target(struct ptx_text rest)
{
    for (struct ptx_text token; ptx_next_token(&rest, &token) && !ptx_is(token, ".address_size");) {
        if (ptx_is(token, "debug"))
            return true;
    }
    return false;
}

/* The address of a kernel or an import is always the driver's. */
static struct code_span ptx_code_addresses(struct ptx_text text, bool keeps_functions,
                                           const char *variable)
{
    struct ptx_text value = initializer_of(text, variable);
    keeps_functions = keeps_functions || has_debug_target(text);
    for (struct ptx_function function; value.size > 0 && ptx_next_function(&text, &function);) {
        if ((keeps_functions || function.is_kernel || function.is_extern)
            && ptx_mentions(value, function.name))
            return (struct code_span){0, UINT64_MAX};
    }
    return (struct code_span){0};
}

/* False if the piece has no code for the GPU. */
static bool search_piece(struct device_code piece, unsigned architecture, bool keeps_functions,
                         const char *variable, struct code_span *span)
{
    struct device_image chosen;
    struct error ignored;
    if (!device_image_choose(piece, architecture, &chosen, &ignored))
        return false;
    struct buffer code = {0};
    struct cubin cubin;
    bool unpacked = device_image_unpack(&chosen, &code, &ignored);
    if (unpacked && chosen.kind == IMAGE_PTX)
        widen(span, ptx_code_addresses((struct ptx_text){code.data, code.size}, keeps_functions,
                                       variable));
    else if (unpacked && cubin_open(&cubin, code.data, code.size, &ignored))
        widen(span, cubin_code_addresses(&cubin, variable));
    buffer_free(&code);
    return true;
}

struct code_span image_code_addresses(struct whole_image *image, unsigned architecture,
                                      bool for_debugging, const char *variable)
{
    struct code_span span = {0};
    struct device_code rest = whole_image_bytes(image);
    if (!rest.bytes || search_piece(rest, architecture, for_debugging, variable, &span))
        return span;
    for (size_t i = 0; i < image->part_count && whole_image_next_part(&rest); i++)
        search_piece(rest, architecture, true, variable, &span);
    return span;
}
