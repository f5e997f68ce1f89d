#include "tools/swap/swap.h"

#include <stdio.h>

#define MAX_NAMES 8

void report_change(const struct original *original, const struct loaded_file *old,
                   const struct loaded_file *now)
{
    char device[32] = "";
    if (contexts_are_several)
        snprintf(device, sizeof device, " on device %d", original->module->device);
    const char *name = buffer_text(&original->kernel.name.text);
    if (now && (!old || old->version != now->version))
        message("%s: swapped in %s%s", now->path, name, device);
    else if (old && !now)
        message("%s: reverted %s%s to the original", old->path, name, device);
}

static size_t list_unmatched(struct buffer *names, const struct catalog *catalog)
{
    size_t count = 0;
    ARRAY_EACH (entry, &catalog->entries) {
        if (!entry->launched && count++ < MAX_NAMES)
            buffer_printf(names, "%s%s", count > 1 ? " or " : "", buffer_text(&entry->name.text));
    }
    if (count > MAX_NAMES)
        buffer_printf(names, " or %zu more", count - MAX_NAMES);
    return count;
}

/* A program need not launch all that it compiles, nor every way in which it compiled it. */
void report_unmatched(const struct swap_file *file)
{
    const struct compiled_file *compiled = file->compiled;
    bool saved = file->kind == SWAP_FILE_SAVED_SOURCE;
    if (file->last_complaint || (compiled ? compiled->state != COMPILED_READY : !saved))
        return;

    struct error error;
    struct buffer names = {0};
    size_t count = compiled ? list_unmatched(&names, &compiled->code.catalog) : 0;
    if (count > 0 && (!saved || count == compiled->code.catalog.entries.count))
        message(
            "%s: the program has launched no %s so far; check the name, or wait for its launch%s",
            swap_file_path(file), buffer_text(&names),
            count == compiled->code.catalog.entries.count ? "; the current kernels keep running"
                                                          : "");
    else if (compiled ? compiled->code.catalog.entries.count == 0 : saved_source_is_alone(file))
        message("%s: it has no kernel that the program has launched so far; the current kernels "
                "keep running",
                swap_file_path(file));
    if (compiled && !compiled->next && count < compiled->code.catalog.entries.count
        && !namesakes_check_aim(&compiled->code, &file->aim, &error))
        message("%s: so far, %s", swap_file_path(file), error.text);
    buffer_free(&names);
}
