#include "tools/trace/calls.h"

#include "api/values.h"

enum call_form call_form_of(const struct cupatch_function *function)
{
    if (store_has_only_work() && only_asks_or_registers(meaning_of(function)))
        return COUNTED_CALL;
    if (function->flags & CUPATCH_LAUNCH && !has_role(function, ROLE_CONFIG))
        return FLAT_LAUNCH;
    return !runs_kernels(function) && shortcut_exists(function) ? SHORT_CALL : ANY_CALL;
}

static struct note make_note(struct thread_writer *writer, const struct cupatch_call *call)
{
    const struct cupatch_function *function = call->function;
    unsigned char arguments[API_ENCODED_LIMIT];
    struct note note = {
        .number = define_function(function),
        .rest_size = (uint16_t)launch_part_size(function),
        .form = call_form_of(function),
        .is_cudart = function->api == CUPATCH_RUNTIME_API,
        .has_stack = store_has_stacks && gets_stack(function),
        .is_plain = !runs_kernels(function),
    };
    if (note.form != FLAT_LAUNCH) {
        note.rest_size += api_encode_arguments(call, arguments);
        note.has_targets = function->result && function->result->kind != CUPATCH_ENUM;
        for (uint32_t i = 0; i < function->parameter_count; i++)
            note.has_targets |= function->parameters[i].direction != 0;
    }
    if (note.form == SHORT_CALL) {
        note.shortcut = shortcut_plan(call);
        note.rest_size = note.shortcut.whole_size;
    }
    note.is_usual = note.form == SHORT_CALL
                 || (note.form == FLAT_LAUNCH && launch_find_places(call, &note.places));
    bool is_counted = note.form == COUNTED_CALL;
    note.tally =
        writer_tally(writer, is_counted ? TRACE_TALLY_COUNTED : TRACE_TALLY_CALL, note.number);
    return is_counted && !note.tally ? (struct note){0} : note;
}

struct note *note_add(struct thread_writer *writer, const struct cupatch_call *call)
{
    HOLD_SIGNALS;
    size_t size = (call->function->id + 1) * sizeof(struct note);
    if (size > writer->functions.size
        && !buffer_extend(&writer->functions, size - writer->functions.size))
        return NULL;
    *note_at(writer, call->function->id) = make_note(writer, call);
    return note_if_known(writer, call->function->id);
}
