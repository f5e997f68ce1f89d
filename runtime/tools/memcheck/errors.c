/* How errors are told. */
#include "tools/memcheck/memcheck.h"

#include <inttypes.h>

#include "base/io.h"

#define SHOWN_CANDIDATES 8
#define SHOWN_SUSPECTS 4

static void print_block(struct buffer *text, const struct guard *guard)
{
    buffer_printf(text, "%" PRIu64 " byte%s at %#" PRIx64, guard->given.size,
                  guard->given.size == 1 ? "" : "s", guard->given.address);
    stack_print_place(text, guard->state == GUARD_IMPORTED ? ", opened at " : ", allocated at ",
                      guard->allocated);
    if (guard->state == GUARD_FREEING || guard->state == GUARD_FREED)
        stack_print_place(text,
                          guard->went_with_context ? ", gone with its context at " : ", freed at ",
                          guard->freed);
}

static void print_offset(struct buffer *text, uint64_t address, const struct guard *guard)
{
    buffer_printf(text, "byte %" PRId64 " of ", (int64_t)(address - guard->given.address));
    print_block(text, guard);
}

/* ---- In calls ---- */

/* False if it has been told before. */
static bool begin_in_call(const struct cupatch_call *call, enum memory_error_kind kind,
                          const struct guard *guard)
{
    struct memory_error error = {kind, NULL, stack_here(), guard ? guard->given.size : 0};
    if (!checks_add_error(&error, guard ? guard->allocated : NULL))
        return false;
    struct buffer text = {0};
    buffer_printf(&text, "%s in %s", memory_error_words(kind), call->function->name);
    stack_print_place(&text, ", from ", error.stack);
    message_flush(&text);
    buffer_free(&text);
    return true;
}

void error_in_call(const struct cupatch_call *call, enum memory_error_kind kind, const char *verb,
                   struct range access, const struct guard *guard)
{
    if (!begin_in_call(call, kind, guard))
        return;
    struct buffer text = {0};
    buffer_printf(&text, "  it would %s %" PRIu64 " byte%s from ", verb, access.size,
                  access.size == 1 ? "" : "s");
    print_offset(&text, access.address, guard);
    message_flush(&text);
    buffer_free(&text);
}

void error_in_free(const struct cupatch_call *call, uint64_t address, const struct guard *guard)
{
    if (!begin_in_call(call, MEMORY_INVALID_FREE, guard))
        return;
    struct buffer text = {0};
    if (!guard) {
        buffer_printf(&text, "  no allocation that it may free starts at %#" PRIx64, address);
    } else if (address == guard->given.address && guard->state != GUARD_IMPORTED
               && !guard->went_with_context) {
        buffer_puts(&text, "  it is the second free of ");
        print_block(&text, guard);
    } else {
        buffer_puts(&text, "  it is given ");
        print_offset(&text, address, guard);
    }
    message_flush(&text);
    buffer_free(&text);
}

/* ---- In an edge ---- */

static bool was_given(const struct guard *guard, const struct launch_site *site)
{
    bool was = false;
    for (size_t i = 0; i < KEPT_SITES; i++)
        was |= site && guard->sites[i] == site;
    return was;
}

static void say_others(struct buffer *text, const struct guard *guard,
                       const struct launch_site *named)
{
    for (size_t i = 0; i < KEPT_SITES && guard->sites[i]; i++) {
        if (guard->sites[i] != named) {
            buffer_puts(text, "  or it was ");
            site_print(text, guard->sites[i], 0);
            message_flush(text);
        }
    }
}

/* NULL if the launch before the check is to blame for certain. */
static const char *doubt_about(const struct check_report *report, const struct guard *guard)
{
    if (!report->site)
        return "it was found only at a free or at the end, so any earlier launch may have done it";
    if (checks_may_overlap(report->launch))
        return OVERLAP_ADVICE;
    if (guard->export_key || guard->state == GUARD_IMPORTED)
        return "another process has that memory too";
    return guards_have_peers ? "other devices can reach that memory too" : NULL;
}

/* A check sees what any stream has written. Then the launches that had the pointer are likelier. */
void error_in_edge(const struct check_report *report)
{
    struct guard guard;
    if (!guard_copy(report->address, &guard))
        return;
    const struct launch_site *checked = site_numbered(report->site);
    const char *doubt = doubt_about(report, &guard);
    bool is_sure = !doubt;
    const struct launch_site *site =
        is_sure || was_given(&guard, checked) || !guard.sites[0] ? checked : guard.sites[0];
    struct memory_error error = {
        report->address < guard.given.address ? MEMORY_UNDERRUN : MEMORY_OVERRUN,
        site ? site->kernel : NULL, site ? site->stack : NULL, guard.given.size};
    if (!checks_add_error(&error, guard.allocated))
        return;

    struct buffer text = {0};
    buffer_printf(&text, "%s%s in ", memory_error_words(error.kind),
                  is_sure || !site ? "" : ", probably");
    site_print(&text, site, site == checked ? report->launch : 0);
    buffer_puts(&text, site && site == checked && !report->launch ? ", in a graph" : "");
    message_flush(&text);
    buffer_puts(&text, "  it wrote to ");
    print_offset(&text, report->address, &guard);
    message_flush(&text);
    if (!is_sure)
        say_others(&text, &guard, site);
    if (doubt)
        message("  %s", doubt);
    buffer_free(&text);
}

/* ---- In a fault. The driver does not tell its address. ---- */

/* A struct may hold pointers that are left over from other launches, so only whole ones count. */
static bool is_given_freed(const struct given_launch *launch, struct guard *guard)
{
    for (size_t i = 0; launch->pointers && i < launch->pointers->count; i++) {
        const struct passed_pointer *pointer = &launch->pointers->items[i];
        if (pointer->offset < 0 && guard_copy(pointer->address, guard)
            && guard->state == GUARD_FREED)
            return true;
    }
    return false;
}

static void say_candidates(struct buffer *text, const struct given_launch *launch)
{
    uint64_t shown[SHOWN_CANDIDATES];
    size_t count = 0;
    for (size_t i = 0; launch->pointers && i < launch->pointers->count; i++) {
        const struct passed_pointer *pointer = &launch->pointers->items[i];
        struct guard guard;
        bool is_new = guard_copy(pointer->address, &guard) && guard.state != GUARD_FREED
                   && count < SHOWN_CANDIDATES;
        for (size_t j = 0; is_new && j < count; j++)
            is_new = shown[j] != guard.given.address;
        if (!is_new)
            continue;
        if (count == 0) {
            buffer_puts(text, "  ");
            site_print(
                text, &(struct launch_site){launch->site->kernel, .words = launch->site->words}, 0);
            buffer_puts(text, " may have gone outside one of these allocations:");
            message_flush(text);
        }
        shown[count++] = guard.given.address;
        buffer_puts(text, "    ");
        passed_pointer_print(text, pointer);
        buffer_puts(text, ", is ");
        print_offset(text, pointer->address, &guard);
        message_flush(text);
    }
}

/* Parameters have no types here. */
static void say_zeros(const struct given_launch *launch)
{
    for (size_t i = 0; launch->pointers && i < launch->pointers->count; i++) {
        if (launch->pointers->items[i].address == 0)
            message("  parameter %d is 0; if it is a pointer, that may be the cause",
                    launch->pointers->items[i].parameter + 1);
    }
}

static void print_own_command(struct buffer *text)
{
    struct buffer words = {0};
    read_file(&words, "/proc/self/cmdline");
    for (size_t at = 0; at < words.size; at += strlen(buffer_text(&words) + at) + 1) {
        buffer_putc(text, ' ');
        text_shell_argument(text, buffer_text(&words) + at);
    }
    buffer_free(&words);
}

static void say_commands(struct buffer *text, const struct given_launch *launch)
{
    if (!launch->site->kernel)
        return;
    message("  to find the instruction:");
    buffer_puts(text, "    compute-sanitizer");
    if (!checks_cover_heap) { /* it would not know the blocks that other kernels allocate */
        buffer_puts(text, " --kernel-name kne=");
        text_shell_argument(text, launch->site->kernel);
    }
    print_own_command(text);
    message_flush(text);
    if (!launch->kernel_number)
        return;
    message("  to have that launch in a file of its own:");
    buffer_printf(text, "    cupatch run --record run.rec --window launch:%" PRIu64 " --",
                  launch->kernel_number);
    print_own_command(text);
    message_flush(text);
    message("    cupatch extract run.rec --launch 1 -o launch.rec");
}

/* Watching has told of the suspects, and of their pointers into freed memory. */
void error_in_fault(int status, const struct given_launch *suspects, size_t count)
{
    if (status != CUDA_ERROR_ILLEGAL_ADDRESS && status != CUDA_ERROR_MISALIGNED_ADDRESS
        && status != CUDA_ERROR_INVALID_ADDRESS_SPACE)
        return;
    struct memory_error error = {.kind = MEMORY_ILLEGAL_ADDRESS};
    struct given_launch culprit = count == 1 ? *suspects : (struct given_launch){0};
    struct guard guard;
    for (size_t i = count; status == CUDA_ERROR_ILLEGAL_ADDRESS && i-- > 0;) {
        if (is_given_freed(&suspects[i], &guard)) {
            error = (struct memory_error){MEMORY_USE_AFTER_FREE, .bytes = guard.given.size};
            culprit = suspects[i];
        }
    }
    if (culprit.site) {
        error.kernel = culprit.site->kernel;
        error.stack = culprit.site->stack;
    }
    if (!checks_add_error(&error, NULL))
        return;

    struct buffer text = {0};
    for (size_t i = 0; i < count && i < SHOWN_SUSPECTS; i++) {
        if (suspects[i].site)
            say_candidates(&text, &suspects[i]);
    }
    if (status == CUDA_ERROR_ILLEGAL_ADDRESS && error.kind == MEMORY_ILLEGAL_ADDRESS)
        say_zeros(&culprit);
    if (culprit.site)
        say_commands(&text, &culprit);
    buffer_free(&text);
}
