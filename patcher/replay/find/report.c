/* What --find has found, as text or JSON. */
#include "replay/find.h"

#include <inttypes.h>

#include "base/demangle.h"
#include "base/text.h"
#include "stacks/places.h"

static void put_launch(struct buffer *out, const struct probed_launch *launch)
{
    if (launch->name) {
        buffer_printf(out, "launch %" PRIu64 ": ", launch->number);
        describe_kernel_briefly(out, launch->name);
    } else {
        buffer_printf(out, "a graph that cannot be opened, with launches %" PRIu64 " to %" PRIu64,
                      launch->number, launch->number + launch->count - 1);
    }
    stack_print_place(out, ", from ", launch->stack);
}

static void put_memory(struct buffer *out, const struct given_memory *memory)
{
    if (memory->variable) {
        buffer_puts(out, "the variable ");
        describe_kernel(out, memory->variable);
        return;
    }
    buffer_puts(out, memory->is_block ? "a block of " : "");
    text_size(out, memory->size);
    buffer_printf(out, " at 0x%" PRIx64, memory->address);
    if (memory->parameter)
        buffer_printf(out, ", parameter %u", memory->parameter);
    stack_print_place(out, ", allocated at ", memory->stack);
}

static void put_command(struct buffer *out, const char *path, const struct probed_launch *launch)
{
    if (!launch->name)
        return;
    buffer_puts(out, "  cupatch extract ");
    text_shell_word(out, path);
    buffer_printf(out, " --launch %" PRIu64 " -o launch%" PRIu64 ".rec\n", launch->number,
                  launch->number);
}

static void put_finding(struct buffer *out, const char *heading, const char *verb,
                        const struct finding *finding, const char *path)
{
    buffer_printf(out, "%s%s ", finding->doubt ? "suspect: " : "", heading);
    put_launch(out, &finding->launch);
    buffer_printf(out, "\n  %s",
                  finding->memory.size ? verb
                                       : "a number or an offset among its parameters differs");
    if (finding->type)
        buffer_printf(out, " of %s in ", finding->type);
    if (finding->memory.size)
        put_memory(out, &finding->memory);
    buffer_putc(out, '\n');
    if (finding->doubt)
        buffer_printf(out, "  this is not certain: %s\n", finding->doubt);
    put_command(out, path, &finding->launch);
}

static void put_parting(struct buffer *out, const char *path, const struct probed_launch *launch)
{
    buffer_puts(out, "  ");
    text_escape(out, path);
    buffer_puts(out, launch->number ? " has " : " ends");
    if (launch->number)
        put_launch(out, launch);
    buffer_putc(out, '\n');
}

/* What differs after a culprit is no news. */
static bool is_handed_on_first(const struct find_results *findings)
{
    uint64_t number = findings->handed_on.launch.number;
    return number
        && (findings->culprits.count == 0 || number < findings->culprits.items->launch.number);
}

static void put_handed_on(struct buffer *out, const struct find_results *findings, const char *path)
{
    if (findings->goal == FIND_NAN)
        put_finding(out, "NaNs that no launch was seen to make first reach", "they are already in ",
                    &findings->handed_on, path);
    else
        put_finding(out, "inputs first differ in", "it is given other data in ",
                    &findings->handed_on, path);
}

/* After a launch that differs, it is no news either. */
static void put_readback(struct buffer *out, const struct find_results *findings)
{
    const struct hashed_readback *readback = &findings->readback;
    uint64_t input = findings->handed_on.launch.number;
    if (!readback->number || (input && input <= readback->launches)
        || (findings->culprits.count > 0
            && findings->culprits.items->launch.number <= readback->launches))
        return;
    buffer_printf(out, "results first differ in a readback after launch %" PRIu64 ": ",
                  readback->launches);
    text_size(out, readback->recorded.size);
    buffer_printf(
        out, " from 0x%" PRIx64 "\n  a copy wrote that, or a launch did through a stored pointer\n",
        readback->recorded.address);
}

static void put_nothing(struct buffer *out, const struct find_results *findings, bool has_other)
{
    buffer_puts(out, findings->goal == FIND_NAN ? "no launch made a NaN from inputs that had none"
                                                : "no launch gave other results from equal inputs");
    if (findings->goal != FIND_NAN && !has_other)
        buffer_printf(out, ", in %" PRIu64 " passes", findings->passes);
    buffer_putc(out, '\n');
}

void findings_text(struct buffer *out, const struct find_results *findings, const char *path,
                   const char *other)
{
    bool is_nan = findings->goal == FIND_NAN;
    put_readback(out, findings);
    if (is_handed_on_first(findings))
        put_handed_on(out, findings, path);
    ARRAY_EACH (each, &findings->culprits) {
        bool is_first = each == findings->culprits.items;
        const char *heading =
            is_nan ? (is_first ? "the first NaN comes from" : "another NaN comes from")
                   : (is_first ? "equal inputs first give other results in" : "they also do in");
        put_finding(out, heading, is_nan ? "it writes NaNs" : "it writes other data to ", each,
                    path);
    }
    if (other && findings->handed_on.launch.number && !is_handed_on_first(findings))
        put_handed_on(out, findings, path);
    if (findings->culprits.count == 0)
        put_nothing(out, findings, other != NULL);
    if (findings_part(findings)) {
        buffer_puts(out, "then the runs part:\n");
        put_parting(out, path, &findings->parting[0]);
        put_parting(out, other, &findings->parting[1]);
    }
}

static void json_launch(struct json *json, const struct probed_launch *launch)
{
    json_uint(json, "launch", launch->number);
    json_string(json, "kernel", launch->name);
    if (!launch->name)
        json_uint(json, "last_launch", launch->number + launch->count - 1);
    const struct place *place = stack_users_place(launch->stack);
    if (place)
        place_print_json(json, place);
}

static void json_finding(struct json *json, const char *key, const struct finding *finding)
{
    if (!finding || !finding->launch.number) {
        json_string(json, key, NULL);
        return;
    }
    const struct given_memory *memory = &finding->memory;
    json_open_object(json, key);
    json_launch(json, &finding->launch);
    json_bool(json, "suspect", finding->doubt != NULL);
    if (finding->type)
        json_string(json, "type", finding->type);
    if (memory->size) {
        json_open_object(json, "block");
        if (memory->variable)
            json_string(json, "variable", memory->variable);
        else
            json_uint(json, "address", memory->address);
        json_uint(json, "bytes", memory->size);
        if (memory->parameter)
            json_uint(json, "parameter", memory->parameter);
        json_close_object(json);
    }
    json_close_object(json);
}

static void json_readback(struct json *json, const char *key,
                          const struct hashed_readback *readback)
{
    if (!readback->number) {
        json_string(json, key, NULL);
        return;
    }
    json_open_object(json, key);
    json_uint(json, "after_launch", readback->launches);
    json_uint(json, "address", readback->recorded.address);
    json_uint(json, "bytes", readback->recorded.size);
    json_close_object(json);
}

void findings_json(struct json *json, const struct find_results *findings, bool has_other)
{
    json_finding(json, "found", findings->culprits.count ? findings->culprits.items : NULL);
    if (findings->wants_all) {
        json_open_array(json, "later");
        for (size_t i = 1; i < findings->culprits.count; i++)
            json_finding(json, NULL, &findings->culprits.items[i]);
        json_close_array(json);
    }
    json_finding(json, findings->goal == FIND_NAN ? "inputs_had_nans" : "inputs_differ",
                 &findings->handed_on);
    if (findings->goal != FIND_NAN)
        json_readback(json, "readback_differs", &findings->readback);
    if (!has_other) {
        json_uint(json, "passes", findings->passes);
        return;
    }
    json_open_array(json, "parting");
    for (size_t i = 0; findings_part(findings) && i < COUNT_OF(findings->parting); i++)
        json_finding(json, NULL, &(struct finding){.launch = findings->parting[i]});
    json_close_array(json);
}
