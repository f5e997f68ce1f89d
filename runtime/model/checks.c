#include "base/signals.h"
#include "model/internal.h"

#include <inttypes.h>
#include <string.h>

#include "settings/run.h"

#define MAX_ERRORS 200

atomic_bool checks_are_on, checks_cover_heap;

static struct checked_process {
    struct ARRAY(struct told_error {
        struct memory_error error;
        const void *origin;
    }) errors; /* with the lock */
    _Atomic uint64_t placed[PLACEMENTS];
    _Atomic uint64_t last_overlap;
} checked;

void passed_pointer_print(struct buffer *text, const struct passed_pointer *pointer)
{
    if (pointer->parameter < 0)
        buffer_puts(text,
                    pointer->parameter == PARAMETER_SOURCE ? "its source" : "its destination");
    else if (pointer->offset < 0)
        buffer_printf(text, "parameter %d", pointer->parameter + 1);
    else
        buffer_printf(text, "parameter %d at byte %d", pointer->parameter + 1, pointer->offset);
    buffer_printf(text, ", %#" PRIx64, pointer->address);
}

struct check_list checks_of(struct context *context)
{
    struct check_list list = {0};
    for (const struct tool *const *tool = running_tools->all; *tool; tool++) {
        if ((*tool)->check_of && list.count < MAX_CHECKS)
            list.count += (*tool)->check_of(context->host, &list.kernels[list.count]);
    }
    return list;
}

void checks_tell_launch(const struct given_launch *launch)
{
    RAISE(launch_given, launch);
}

void checks_tell_fault(int status, const struct given_launch *suspects, size_t count)
{
    RAISE(faulted, status, suspects, count);
}

void checks_meet_fault(int status)
{
    RAISE(fault_met, status);
}

void checks_note_overlap(uint64_t launch)
{
    checked.last_overlap = launch;
}

bool checks_may_overlap(uint64_t launch)
{
    return checked.last_overlap > 0 && checked.last_overlap >= launch;
}

bool checks_add_error(const struct memory_error *error, const void *origin)
{
    HOLD_SIGNALS;
    global_lock();
    bool is_new = checked.errors.count < MAX_ERRORS;
    ARRAY_EACH (told, &checked.errors)
        is_new &= told->error.kind != error->kind || told->error.kernel != error->kernel
               || told->error.stack != error->stack || told->origin != origin;
    bool is_last = is_new && array_push(&checked.errors, {*error, origin})
                && checked.errors.count == MAX_ERRORS;
    global_unlock();
    if (is_last)
        message("memcheck: this is error %d, and the last that is told", MAX_ERRORS);
    if (is_new) {
        run_note_error();
        RAISE(error_found, error);
    }
    return is_new;
}

size_t checks_error_count(void)
{
    global_lock();
    size_t count = checked.errors.count;
    global_unlock();
    return count;
}

void checks_count_placement(enum placement placement)
{
    checked.placed[placement]++;
}

void checks_read_placements(uint64_t placed[PLACEMENTS])
{
    for (enum placement each = 0; each < PLACEMENTS; each++)
        placed[each] = checked.placed[each];
}

/* Finding a line may take the loader's lock. */
void checks_summarize(struct summary *summary)
{
    summary->memcheck.is_on = checks_are_on;
    checks_read_placements(summary->memcheck.placed);
    for (size_t i = 0; i < checks_error_count(); i++) {
        global_lock();
        struct memory_error error = checked.errors.items[i].error;
        global_unlock();
        memcheck_add_error(summary, &error);
    }
}

void checks_after_fork(void)
{
    memset(&checked, 0, sizeof checked);
    mailboxes_after_fork();
}
