/* The launch itself, with its code and its context's limits. */
#include "replay/extract/internal.h"

#include <string.h>

#include "api/table.h"

enum {
    THE_MODULE = 1,
    THE_KERNEL,
};

static uint64_t limits_set; /* a bit for each CUlimit that the program has set in any context */

bool extract_follow(struct replay *replay, const struct record *record)
{
    uint64_t launches = replay->outcome->history.launches;
    if (launches >= replay->extracted_launch) {
        extract_progress("checking the launch", launches, replay->index->launches);
        replay->stopped |= launches > replay->extracted_launch && verdict_is_in();
        return true;
    }
    extract_progress("replaying up to the launch", launches, replay->extracted_launch);
    const struct cupatch_function *function =
        record->type == RECORD_CALL ? index_function(replay->index, record) : NULL;
    if (function && meaning_of(function) == MEANING_SETS_LIMIT)
        limits_set |= (uint64_t)1 << record->call.arguments[0] % 64;
    return heap_follow(replay, record) && textures_follow(replay, record)
        && contents_follow(replay, record);
}

static void add_limits(const struct replay *replay)
{
    for (int limit = 0; limit < 64; limit++) {
        size_t value = 0;
        if (limits_set >> limit & 1 && drive(cuCtxGetLimit, &value, limit) == 0)
            extract_add_call(replay, "cuCtxSetLimit",
                             (struct record_call){.arguments = {limit, value}}, NULL, 0);
    }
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
    add_limits(replay);
    module.id = THE_MODULE;
    recording_add_data(out, RECORD_MODULE, &module, sizeof module, replay->data.data,
                       replay->data.size);

    struct record_kernel identity = {THE_KERNEL, THE_MODULE, extract_add_name(replay, kernel->name),
                                     kernel->layout->count + 1};
    struct record_attributes attributes = kernel->attributes;
    attributes.kernel = THE_KERNEL;
    add_words(replay, RECORD_KERNEL, identity);
    add_words(replay, RECORD_ATTRIBUTES, attributes);

    ARRAY_EACH (each, &kernel->module->variables) {
        struct record_variable variable = {THE_MODULE, extract_add_name(replay, each->name),
                                           each->actual.address, each->actual.size,
                                           each->of_library};
        add_words(replay, RECORD_VARIABLE, variable);
        contents_add_variable(each->actual);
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
    recording_set_stack(replay->extract, record->stack);
    recording_add(replay->extract, RECORD_LAUNCH, &launch, sizeof launch, bytes.data, bytes.size);
    recording_set_stack(replay->extract, NULL);
    buffer_free(&bytes);
}

bool extract_before(struct replay *replay, const struct record *record,
                    const struct replayed_kernel *kernel,
                    const struct launch_parameters *parameters)
{
    watchdog_expect(replay, RECORD_WAIT);
    if (!must(replay->error, cuCtxSynchronize))
        return false;
    watchdog_expect(replay, RECORD_LAUNCH);
    if (!add_code(replay, kernel) || !contents_add(replay, parameters)
        || !textures_add(replay, kernel->module))
        return false;
    add_launch(replay, record, parameters);
    return heap_follow(replay, record);
}

bool extract_after(struct replay *replay)
{
    uint64_t all = RECORD_ALL_STREAMS;
    add_words(replay, RECORD_WAIT, all);
    replay->extracted = must(replay->error, cuCtxSynchronize) && contents_add_results(replay)
                     && textures_add_results(replay);
    return replay->extracted;
}
