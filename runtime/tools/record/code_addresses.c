/*
 * A variable may start with the address of a device function, which differs in replay. Once the
 * host has it, any parameter or upload may pass it on, so the recording is incomplete from there.
 */
#include "cubin/code_addresses.h"

#include "base/demangle.h"
#include "tools/record/recorder.h"

struct watched_variable {
    struct variable_source source;
    uint64_t address, size;
    bool searched; /* its image, which may have to be unpacked for that */
    struct code_span span;
};

static struct ARRAY(struct watched_variable) variables;

static void check(struct watched_variable *variable, uint64_t start, uint64_t end)
{
    const struct variable_source *source = &variable->source;
    HOLD_SIGNALS;
    if (!variable->searched)
        variable->span = image_code_addresses(source->image, source->architecture,
                                              source->for_debugging, source->name);
    variable->searched = true;
    if (start >= variable->span.end || end <= variable->span.start)
        return;
    struct buffer name = {0};
    demangle(&name, source->name);
    emit_gap(0, "the host gets a code address from the variable %s, and replay has another",
             buffer_text(&name));
    buffer_free(&name);
}

void code_addresses_watch(const struct variable_source *source, uint64_t address, uint64_t size)
{
    HOLD_SIGNALS;
    if (!array_push(&variables, {*source, address, .size = size}))
        emit_gap(0, "the recorder ran out of memory");
}

void code_addresses_forget(const void *owner)
{
    HOLD_SIGNALS;
    size_t kept = 0;
    ARRAY_EACH (variable, &variables) {
        if (owner && variable->source.owner != owner)
            variables.items[kept++] = *variable;
    }
    variables.count = kept;
}

void code_addresses_read(uint64_t address, uint64_t size)
{
    if (variables.count == 0 || allocation_at(address))
        return;
    ARRAY_EACH (variable, &variables) {
        uint64_t offset = address - variable->address;
        if (offset < variable->size)
            check(variable, offset, offset + size);
    }
}
