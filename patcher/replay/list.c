#include "replay/index.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "api/table.h"
#include "api/walk.h"
#include "base/demangle.h"
#include "base/text.h"
#include "stacks/places.h"

const char *result_name(uint64_t result)
{
    static char number[32];
    const char *name = api_enum_name(api_error_type(CUPATCH_DRIVER_API), (int64_t)result);
    snprintf(number, sizeof number, "error %" PRIu64, result);
    return name ? name : number;
}

static void put_stream(struct buffer *out, uint64_t stream, uint64_t flags)
{
    if (stream)
        buffer_printf(out, ", stream 0x%" PRIx64, stream);
    if (flags & RECORD_CAPTURED)
        buffer_puts(out, ", captured");
}

static void put_size(struct buffer *out, const char *opening, uint64_t size)
{
    buffer_puts(out, opening);
    text_size(out, size);
}

static void put_range(struct buffer *out, const char *opening, uint64_t address, uint64_t size)
{
    put_size(out, opening, size);
    buffer_printf(out, " at 0x%" PRIx64, address);
}

static void put_text(struct buffer *out, const char *opening, const struct record *record)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s%.*s", opening, (int)record->size, record->bytes);
    text_escape(out, buffer_text(&text));
    buffer_free(&text);
}

static void put_dimensions(struct buffer *out, const uint64_t size[3])
{
    if (size[1] == 1 && size[2] == 1)
        buffer_printf(out, "%" PRIu64, size[0]);
    else
        buffer_printf(out, "(%" PRIu64 ", %" PRIu64 ", %" PRIu64 ")", size[0], size[1], size[2]);
}

static void put_launch(struct buffer *out, const struct recording_index *index,
                       const struct record *record, uint64_t launches)
{
    const struct record_launch *launch = &record->launch;
    buffer_puts(out, "launch ");
    if (launches_in(record))
        buffer_printf(out, "%" PRIu64 ": ", launches + 1);
    describe_kernel(out, index_kernel_name(index, launch->kernel));
    buffer_puts(out, "<<<");
    put_dimensions(out, launch->grid);
    buffer_puts(out, ", ");
    put_dimensions(out, launch->block);
    if (launch->shared_bytes)
        buffer_printf(out, ", %" PRIu64, launch->shared_bytes);
    buffer_puts(out, ">>>");
    put_stream(out, launch->stream, launch->flags);
}

static void put_graph_launch(struct buffer *out, const struct recording_index *index,
                             const struct listing *listing, const struct record *record)
{
    const uint32_t *names = (const void *)record->bytes;
    const struct record *node = nodes_of(&listing->graphs, record);
    buffer_printf(out, "graph 0x%" PRIx64, record->graph_launch.graph);
    put_stream(out, record->graph_launch.stream, record->graph_launch.flags);
    stack_print_place(out, ", from ", record->stack);
    for (uint64_t i = 0; i < launches_in(record); i++) {
        buffer_puts(out, "\n  ");
        while (node && node->node.kind != NODE_LAUNCH)
            node++;
        if (node) {
            struct record launch = node_as_work(node++, 0);
            put_launch(out, index, &launch, listing->launches + i);
            stack_print_place(out, ", from ", launch.stack);
        } else {
            buffer_printf(out, "launch %" PRIu64 ": ", listing->launches + 1 + i);
            describe_kernel(out, index_name(index, names[i]));
        }
    }
}

/* False for the end of one that began before the recording. */
static bool put_nvtx_range(struct buffer *out, struct listing *listing, const struct record *record)
{
    struct listed_range *ranges = listing->ranges.items;
    size_t after = listing->ranges.count;
    if (!record->range.ends) {
        char *name = strndup(record->bytes, record->size);
        if (name && !array_push(&listing->ranges, {record->range.key, name}))
            free(name);
        put_text(out, "begin range ", record);
        return true;
    }
    while (after > 0 && ranges[after - 1].key != record->range.key)
        after--;
    if (after == 0)
        return false;
    buffer_puts(out, "end range ");
    text_escape(out, ranges[after - 1].name);
    free(ranges[after - 1].name);
    memmove(ranges + after - 1, ranges + after, (listing->ranges.count-- - after) * sizeof *ranges);
    return true;
}

static void put_side(struct buffer *out, const char *word, const struct copy_side *side)
{
    if (side->kind == SIDE_HOST)
        buffer_printf(out, " %s the host", word);
    else
        buffer_printf(out, " %s %s0x%" PRIx64, word, side->kind == SIDE_ARRAY ? "array " : "",
                      side->place);
}

static void put_allocation(struct buffer *out, const struct record_memory *memory)
{
    static const char *const kinds[MEMORY_KIND_COUNT] = {"device", "pool",    "graph",
                                                         "host",   "managed", "mapped"};
    put_range(out, "allocate ", memory->address, memory->size);
    buffer_printf(out, ", %s memory", kinds[memory->kind]);
    put_stream(out, memory->stream, memory->flags);
}

static void put_zeros(struct buffer *out, const struct record *record)
{
    const struct range *ranges = (const void *)record->bytes;
    uint64_t size = 0;
    for (size_t i = 0; i < record->size / sizeof *ranges; i++)
        size = bytes_plus(size, ranges[i].size);
    put_size(out, record->type == RECORD_ZERO_WRITE ? "clear " : "expect zeros in ", size);
}

/* What memory holds. False for a record of another kind. */
static bool put_contents(struct buffer *out, const struct record *record)
{
    switch (record->type) {
    case RECORD_HOST_WRITE:
        put_range(out, record->host.range ? "the host writes " : "restore ", record->data.place,
                  record->data.size);
        return true;
    case RECORD_HOST_READ:
        put_range(out, "the host can read ", record->data.place, record->data.size);
        return true;
    case RECORD_HOST_CHANGE:
        put_range(out, "host or device has written in ", record->data.place, record->data.size);
        return true;
    case RECORD_ZERO_WRITE:
    case RECORD_ZERO_READ:
        put_zeros(out, record);
        return true;
    case RECORD_HOST_CHECK:
        buffer_puts(out, "the host can read what the device has written");
        return true;
    default:
        return false;
    }
}

static void put_record(struct buffer *out, const struct recording_index *index,
                       struct listing *listing, const struct record *record)
{
    switch (record->type) {
    case RECORD_WINDOW:
        buffer_printf(out, "a window, whose launch 1 is launch %" PRIu64 " of the run",
                      record->value + 1);
        break;
    case RECORD_RANGE:
        if (!put_nvtx_range(out, listing, record))
            return;
        break;
    case RECORD_GAP:
        put_text(out, "incomplete: ", record);
        break;
    case RECORD_FAULT:
        buffer_printf(out, "fault: %s", result_name(record->value));
        break;
    case RECORD_DEVICE:
        put_text(out, "device ", record);
        break;
    case RECORD_MODULE:
        put_size(out, "load an image of ", record->module.size);
        break;
    case RECORD_SHARED_VARIABLE:
        buffer_puts(out, "the next image shares the variable ");
        describe_kernel(out, index_name(index, record->shared_variable.owner_name));
        break;
    case RECORD_VARIABLE:
        buffer_puts(out, "variable ");
        describe_kernel(out, index_name(index, record->variable.name));
        put_range(out, ", ", record->variable.address, record->variable.size);
        break;
    case RECORD_ALLOCATE:
        put_allocation(out, &record->memory);
        break;
    case RECORD_FREE:
        buffer_printf(out, "free 0x%" PRIx64, record->value);
        break;
    case RECORD_CONTEXT_END:
        buffer_printf(out, "end context 0x%" PRIx64, record->value);
        break;
    case RECORD_COPY:
        put_size(out, "copy ", record_copy_bytes(&record->copy));
        put_side(out, "from", &record->copy.from);
        put_side(out, "to", &record->copy.to);
        put_stream(out, record->copy.stream, record->copy.flags);
        break;
    case RECORD_CONTEXT:
        buffer_printf(out, "in context 0x%" PRIx64, record->value);
        break;
    case RECORD_ADDED_WAIT:
        put_text(out, "the recorder adds waits: ", record);
        break;
    case RECORD_LAUNCH:
        put_launch(out, index, record, listing->launches);
        break;
    case RECORD_GRAPH_LAUNCH:
        put_graph_launch(out, index, listing, record);
        break;
    case RECORD_WAIT:
        if (record->value >= RECORD_ALL_CONTEXTS)
            buffer_puts(out, "wait for all streams");
        else
            buffer_printf(out, "wait for stream 0x%" PRIx64, record->value);
        break;
    case RECORD_CALLBACK:
        buffer_puts(out, "host callback");
        put_stream(out, record->callback.stream, record->callback.node ? RECORD_CAPTURED : 0);
        break;
    case RECORD_CALL:
    case RECORD_HINT:
        text_escape(out, index_name(index, record->value));
        break;
    default:
        if (!put_contents(out, record))
            return;
    }
    if (record->type != RECORD_GRAPH_LAUNCH)
        stack_print_place(out, ", from ", record->stack);
    buffer_putc(out, '\n');
}

bool list_record(struct buffer *out, const struct recording_index *index, struct listing *listing,
                 const struct record *record, struct error *error)
{
    put_record(out, index, listing, record);
    listing->launches += launches_in(record);
    return record->type != RECORD_NODE || nodes_take(&listing->graphs, record, error);
}

void listing_free(struct listing *listing)
{
    nodes_clear(&listing->graphs);
    ARRAY_EACH (range, &listing->ranges)
        free(range->name);
    array_free(&listing->ranges);
}
