/* The new recording uses this process's addresses. It has the allocations that the parameters and
 * the module's variables lead to, through any number of pointers. */
#include "replay/extract.h"

#include <inttypes.h>
#include <string.h>

#define WINDOW ((uint64_t)64 << 20)

enum {
    THE_MODULE = 1,
    THE_KERNEL,
    FIRST_NAME,
};

/* A process extracts one launch. */
static struct ranges allocations; /* sorted; one that has been reached has no size */
static struct ranges reached;     /* the variables, and then the allocations as they are found */

#define add_words(replay, type, words)                                                             \
    recording_add((replay)->extract, type, &(words), sizeof(words), NULL, 0)

static void follow_pointers(struct replay *replay, const char *bytes, size_t size)
{
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, sizeof word);
        struct range *holder = range_find(&allocations, word);
        if (holder) {
            struct record_memory memory = {.address = holder->address, .size = holder->size};
            add_words(replay, RECORD_ALLOCATE, memory);
            array_push(&reached, *holder);
            holder->size = 0;
        }
    }
}

/* Before the launch their pointers are followed, so the list grows while it is walked. */
static bool add_contents(struct replay *replay, enum record_type type)
{
    struct buffer *window = &replay->data;
    for (size_t i = 0; i < reached.count; i++) {
        struct range rest = reached.items[i];
        for (; rest.size > 0; rest.address += window->size, rest.size -= window->size) {
            struct record_data data = {rest.address, rest.size < WINDOW ? rest.size : WINDOW};
            if (!read_device(replay, (struct range){data.place, data.size}, window))
                return false;
            recording_add_data(replay->extract, type, &data, sizeof data, window->data, data.size);
            if (type == RECORD_HOST_WRITE)
                follow_pointers(replay, window->data, data.size);
        }
    }
    return !(reached.failed || allocations.failed) || error_set(replay->error, "out of memory");
}

static uint64_t add_name(struct replay *replay, uint64_t id, const char *name)
{
    recording_add(replay->extract, RECORD_NAME, &id, sizeof id, name, strlen(name));
    return id;
}

static bool add_code(struct replay *replay, const struct replayed_kernel *kernel)
{
    const struct recording_index *index = replay->index;
    struct recording_writer *out = replay->extract;
    struct record_module module = kernel->module->record.module;
    if (!module_list_variables(replay, kernel->module))
        return false;
    recording_add(out, RECORD_DEVICE, &index->device, sizeof index->device, index->device_name,
                  strlen(index->device_name));
    module.id = THE_MODULE;
    recording_add_data(out, RECORD_MODULE, &module, sizeof module, replay->data.data,
                       replay->data.size);

    struct record_kernel identity = {THE_KERNEL, THE_MODULE,
                                     add_name(replay, FIRST_NAME, kernel->name),
                                     kernel->layout->count + 1};
    struct record_attributes attributes = kernel->attributes;
    attributes.kernel = THE_KERNEL;
    add_words(replay, RECORD_KERNEL, identity);
    add_words(replay, RECORD_ATTRIBUTES, attributes);

    uint64_t names = FIRST_NAME;
    ARRAY_EACH (each, &kernel->module->variables) {
        struct record_variable variable = {THE_MODULE, add_name(replay, ++names, each->name),
                                           each->actual.address, each->actual.size};
        add_words(replay, RECORD_VARIABLE, variable);
        array_push(&reached, each->actual);
    }
    return true;
}

/* Attributes that name events or cached memory mean nothing to a launch alone. */
static void add_launch(struct replay *replay, const struct record *record,
                       const struct launch_parameters *parameters)
{
    struct record_launch launch = record->launch;
    const CUlaunchAttribute *attributes = (const void *)record->bytes;
    struct buffer bytes = {0};
    for (size_t i = 0; i < record->launch.attribute_count; i++) {
        int id = attributes[i].id;
        if (id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT
            && id != CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT
            && id != CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)
            buffer_append(&bytes, &attributes[i], sizeof *attributes);
        else
            launch.attribute_count--;
    }
    launch.kernel = THE_KERNEL;
    launch.stream = 0;
    buffer_append(&bytes, parameters->bytes, parameters->size);
    recording_add(replay->extract, RECORD_LAUNCH, &launch, sizeof launch, bytes.data, bytes.size);
    buffer_free(&bytes);
}

bool extract_before(struct replay *replay, const struct record *record,
                    const struct replayed_kernel *kernel,
                    const struct launch_parameters *parameters)
{
    if (!must(replay->error, cuCtxSynchronize) || !add_code(replay, kernel))
        return false;
    if (handles_exist("CUtexObject") || handles_exist("CUsurfObject"))
        message("textures and surfaces are left out, so a launch that uses one will differ");
    memory_list(&allocations);
    follow_pointers(replay, parameters->bytes, parameters->size);
    bool added = add_contents(replay, RECORD_HOST_WRITE);
    add_launch(replay, record, parameters);
    return added;
}

/* All of the memory is expected, so a stray write shows. What did not change is stored once. */
bool extract_after(struct replay *replay)
{
    uint64_t all = RECORD_ALL_STREAMS;
    add_words(replay, RECORD_WAIT, all);
    replay->extracted =
        must(replay->error, cuCtxSynchronize) && add_contents(replay, RECORD_HOST_READ);
    return replay->extracted;
}

/* Appends nothing if the run was the recorded one, as far as it went. */
static void put_gap(struct buffer *out, const struct replay *replay, const struct error *failure)
{
    const struct replay_outcome *outcome = replay->outcome;
    const struct difference *first = &outcome->first;
    if (replay->gap_before_extract) {
        buffer_printf(out, "before this launch, %s", *replay->index->gaps.items);
    } else if (outcome->different > 0) {
        buffer_printf(out,
                      "readback %" PRIu64
                      " of the whole run, %s this launch, differed when it was extracted",
                      first->readback,
                      first->before.launches < replay->extracted_launch ? "before" : "after");
    } else if (failure) {
        buffer_printf(out, "the rest of the run could not be replayed: %s", failure->text);
    } else if (outcome->fault != replay->index->fault && !replay->stopped) {
        buffer_puts(out, outcome->fault ? "the whole run met a fault that was not recorded: "
                                        : "the whole run did not meet its recorded fault: ");
        buffer_puts(out, result_name(outcome->fault ? outcome->fault : replay->index->fault));
    }
}

void extract_conclude(const struct replay *replay, const struct error *failure)
{
    const struct replay_outcome *outcome = replay->outcome;
    struct buffer gap = {0};
    uint64_t flags = 0;
    put_gap(&gap, replay, failure);
    if (!replay->extracted)
        add_words(replay, RECORD_FAULT, outcome->fault);
    if (gap.size > 0 || gap.failed)
        recording_add(replay->extract, RECORD_GAP, &flags, sizeof flags, gap.data, gap.size);
    else if (replay->extracted && outcome->checked_launches < replay->extracted_launch)
        message("no readback follows that launch, so its expected result is this GPU's alone");
    buffer_free(&gap);
}
