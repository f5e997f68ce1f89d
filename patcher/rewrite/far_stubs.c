#include "rewrite/plan.h"

#include <string.h>

/* The most padding that alignment leaves. A wider gap may hold code that has no unwind record. */
#define MAX_GAP 63
#define MAX_FUNCTION_SIZE (64U << 10)

struct far_planner {
    struct elf_extension *extension;
    const struct arch *arch;
    const struct arch_far *far;
    const struct cudart_entry *entries;
    size_t entry_count;
    struct instruction_decoder decoder;
    struct elf_functions functions;
    size_t first;   /* the function of the first entry, from which gaps are sought both ways */
    size_t visited; /* how many steps that search has made */
    struct relay relay;
    struct elf_place dispatcher;
    uint64_t slots;
    size_t served;
};

/* Whether padding is in use: by the relay, or by the jump of an entry that is shorter than that. */
static bool is_taken(const struct far_planner *planner, uint64_t address)
{
    for (size_t i = 0; i < planner->entry_count; i++)
        if (address - planner->entries[i].redirect.address < planner->entries[i].redirect.size)
            return true;
    for (size_t i = 0; i < planner->far->relay_parts; i++)
        if (planner->relay.parts[i] == address)
            return true;
    return false;
}

/* The address of the padding after a function, if `size` bytes of it are free; else 0. */
static uint64_t gap_after(const struct far_planner *planner, size_t index, size_t size)
{
    struct elf_function function;
    if (!elf_function(&planner->functions, index, &function)
        || index + 1 == planner->functions.count || function.size > MAX_FUNCTION_SIZE)
        return 0;
    uint64_t end = function.address + function.size;
    uint64_t gap = elf_function_start(&planner->functions, index + 1) - end;
    if (gap < size || gap > MAX_GAP || is_taken(planner, end))
        return 0;

    const uint8_t *bytes = elf_at(planner->functions.image, function.address, function.size + gap);
    struct function_code code = {.code = {bytes, function.address, function.size}, .gap = gap};
    return bytes && planner->far->gap_is_free(&planner->decoder, &code) ? end : 0;
}

/* Finds free padding. Going outwards from the entries uses up cudart's before the program's. */
static uint64_t next_gap(struct far_planner *planner, size_t size)
{
    uint64_t gap = 0;
    while (!gap && planner->visited < 2 * planner->functions.count) {
        size_t step = planner->visited++;
        size_t index = step % 2 ? planner->first - step / 2 - 1 : planner->first + step / 2;
        gap = gap_after(planner, index, size);
    }
    return gap;
}

static bool plan_relay(struct far_planner *planner)
{
    struct relay *relay = &planner->relay;
    for (size_t i = 0; i < planner->far->relay_parts; i++)
        if (!(relay->parts[i] = next_gap(planner, planner->far->relay_part_size)))
            return false;
    if (!planner->far->write_relay(relay, planner->dispatcher.address))
        return false;
    planner->visited = 0;

    uint8_t dispatcher[MAX_FAR_STUB_SIZE];
    planner->far->write_dispatcher(dispatcher);
    elf_write_bytes(&planner->extension->writes, planner->dispatcher.offset, dispatcher,
                    planner->far->stub_size);
    for (size_t i = 0; i < planner->far->relay_parts; i++)
        elf_overwrite(planner->extension, relay->parts[i], relay->code[i],
                      planner->far->relay_part_size);
    return true;
}

static struct stub_place plan_entry(struct far_planner *planner, const struct redirect *redirect)
{
    const struct arch_far *far = planner->far;
    uint8_t stub[MAX_FAR_STUB_SIZE];
    uint8_t landing[MAX_PADDING_CODE];
    uint8_t jump[MAX_DISPLACED_SIZE];
    uint64_t distance = (planner->served + 1) * far->stub_size;
    uint64_t address = planner->dispatcher.address + distance;
    uint64_t slot = planner->slots + planner->served * STUB_SLOT_SIZE;
    uint64_t gap = 0;

    if (planner->served == far->max_stubs
        || !far->write_stub(&planner->decoder, redirect, address, slot, stub)
        || !(gap = next_gap(planner, far->landing_size))
        || !far->write_landing(gap, planner->served, &planner->relay, landing)
        || !planner->arch->write_jump(redirect, gap, jump))
        return (struct stub_place){0};

    elf_write_bytes(&planner->extension->writes, planner->dispatcher.offset + distance, stub,
                    far->stub_size);
    elf_overwrite(planner->extension, gap, landing, far->landing_size);
    elf_overwrite(planner->extension, redirect->address, jump, redirect->size);
    planner->served++;
    return (struct stub_place){address + planner->arch->stub_resume, slot};
}

bool far_stubs_plan(struct elf_extension *extension, const struct cudart_entry *entries,
                    size_t count, struct stub_place *places, struct error *error)
{
    const struct arch *arch = extension->image->arch;
    struct far_planner planner = {
        .extension = extension,
        .arch = arch,
        .far = arch->far,
        .entries = entries,
        .entry_count = count,
        .functions = elf_functions(extension->image),
    };
    planner.first = elf_function_index(&planner.functions, entries[0].address);
    planner.dispatcher =
        stubs_add_sections(extension, (count + 1) * arch->far->stub_size, count, &planner.slots);
    memset(places, 0, count * sizeof *places);

    bool done = arch->open_decoder(&planner.decoder, error);
    if (done && plan_relay(&planner))
        for (size_t i = 0; i < count; i++)
            places[i] = plan_entry(&planner, &entries[i].redirect);
    arch->close_decoder(&planner.decoder);
    return done;
}
