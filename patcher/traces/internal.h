/* What report/, export/ and diff/ share. */
#ifndef CUPATCH_TRACES_INTERNAL_H
#define CUPATCH_TRACES_INTERNAL_H

#include <sys/param.h>

#include "api/meaning.h"
#include "base/map.h"
#include "files/lines.h"
#include "files/progress.h"
#include "format/trace/reader.h"
#include "stacks/places.h"
#include "traces/traces.h"

/* The handles of streams that need no making. */
#define LEGACY_STREAM 1
#define PER_THREAD_STREAM 2

/* inputs.c: the traces given to a command, read one at a time with progress and warnings. */

struct trace_inputs {
    struct lines paths;
    struct progress_line progress;
    double bytes_done, bytes_to_read;
    size_t warnings;
};

struct trace_input {
    struct trace_inputs *inputs;
    const char *path;
    struct trace *trace;
    double bytes;
    unsigned events;
};

/* `label` says what the progress is of. */
void inputs_init(struct trace_inputs *inputs, const char *label);

/* Adds a file, whatever it holds. */
void inputs_add(struct trace_inputs *inputs, const char *path);

/* Adds each of `names`, which ends in NULL, once. A folder stands for the traces in it. */
bool inputs_find(struct trace_inputs *inputs, const char *const *names, struct error *error);

/* Lowers `unix_ns` to the wall clock at which the earliest of them began. */
bool inputs_start(struct trace_inputs *inputs, uint64_t *unix_ns, struct error *error);

void inputs_close(struct trace_inputs *inputs);

/* Errors here name the file. */
bool input_open(struct trace_input *input, struct trace_inputs *inputs, const char *path,
                enum trace_order order, struct error *error);

void input_show_progress(struct trace_input *input);

static inline const struct trace_event *input_next(struct trace_input *input)
{
    if (++input->events % 4096 == 0)
        input_show_progress(input);
    return trace_next(input->trace);
}

/* After the last event: fails if that was for damage, and warns of what the trace lacks. */
bool input_check(struct trace_input *input, struct error *error);

/* The same with no warning, for a trace that is read again. */
bool input_check_quietly(struct trace_input *input, struct error *error);

/* In place of input_check: adds the run's totals to `summary`. */
bool input_total(struct trace_input *input, struct summary *summary, struct error *error);

void input_close(struct trace_input *input);

/* Appends "train, rank 3, process 4711 on node7", escaped. */
void describe_process(struct buffer *out, const struct trace_facts *facts);

/* Appends a call as the log has it, and says so if it has not ended. */
void describe_call(struct buffer *out, const struct trace_call *call);

/* place_names.c: places in the source, as reports and exports write them. */

/* What stands where there is no stack. */
extern const struct place no_stack_place;

#define HOW_TO_GET_STACKS "cupatch run keeps them; for a patched program, set CUPATCH_STACKS=1"

/* The user's line in a stack, or else that or no_users_place. */
const struct place *place_or_stand_in(const struct stack *stack);

static inline bool is_stand_in(const struct place *place)
{
    return place == &no_users_place || place == &no_stack_place;
}

/* Appends "/home/me/train.py:41 in step()", escaped. */
void describe_place(struct buffer *out, const struct place *place);

/* The same with only the end of a long path. */
void describe_place_briefly(struct buffer *out, const struct place *place);

/* The same with no folder. */
void describe_place_by_name(struct buffer *out, const struct place *place);

/* function_notes.c: what the API's tables know of the functions that a trace describes. */

struct function_note {
    const struct cupatch_function *described; /* for its roles and traits; may be NULL */
    enum meaning meaning;
    bool sends_work;
    bool has_stream; /* among its parameters */
    bool is_made;
};

/* By function, for one trace. Start from {0}. */
struct function_notes ARRAY(struct function_note);

const struct function_note *function_note_make(struct function_notes *notes,
                                               const struct cupatch_function *function);

/* It lasts until the next. */
static inline const struct function_note *function_note(struct function_notes *notes,
                                                        const struct cupatch_function *function)
{
    bool is_made = function->id < notes->count && notes->items[function->id].is_made;
    return is_made ? &notes->items[function->id] : function_note_make(notes, function);
}

/* A kernel's mangled name, or else a word or the call that sent the work. It lasts with the trace.
 */
const char *name_of_work(struct function_notes *notes, const struct trace_gpu *gpu);

/* selection.c: applies --filter, --from and --to to a trace. */

#define NOTHING_SELECTED "no call is selected; --from and --to count from the start of the trace"

/* A selection applied to one trace. Start from {selection, shift}. */
struct selector {
    const struct selection *selection;
    uint64_t shift;                              /* from the trace's times to the selection's */
    uint64_t calls;                              /* that it has selected */
    unsigned char answers[TRACE_FUNCTION_LIMIT]; /* by function */
};

bool selects_function(struct selector *selector, const struct cupatch_function *function);

bool selects_call(struct selector *selector, const struct trace_event *event);

/* Whether any of the span lies in the window. Its times are shifted already. */
static inline bool selects_span(const struct selection *selection, uint64_t start, uint64_t end)
{
    return start <= selection->to && end >= selection->from;
}

static inline uint64_t call_end(const struct trace_call *call, uint64_t start)
{
    return call->outcome == TRACE_IN_PROGRESS ? NO_END : start + call->duration;
}

/* report/page.c: the report as one HTML page, for `export`. */
bool report_page(struct trace_inputs *inputs, const struct selection *selection, struct buffer *out,
                 bool *has_calls, struct error *error);

/* report/flames.c: the GPU's time as folded stacks, for `export`. */

/* Is called between lines, and may empty `out`. */
typedef void output_drain(void *context);

struct report_output {
    struct buffer *out;
    output_drain *drain;
    void *context;
};

bool report_folded(struct trace_inputs *inputs, const struct selection *selection,
                   const struct report_output *output, bool *has_calls, struct error *error);

/* owning_map.c: a map that owns its values, and makes each, zeroed, when first asked for it. */

/* Any key but UINTPTR_MAX will do. NULL when out of memory. */
void *owning_map_at(struct map *map, uintptr_t key, size_t size);

/* NULL if it has not been made. */
static inline void *owning_map_get(const struct map *map, uintptr_t key)
{
    return map_get(map, key + 1);
}

/* Calls `release`, unless that is NULL, on each value before it is freed. */
void owning_map_free(struct map *map, void (*release)(void *value));

#endif
