/* At the first sticky error of a context: finds out which context that is, and says who did it. */
#include "api/values.h"
#include "tools/watch/watch.h"

#define SHOWN_SUSPECTS 32
#define SHOWN_POINTERS 8

/* Another thread that gets the error may end the process, so it waits for the report. Not for ever:
 * it may hold the loader's lock, which reading debug information can need. */
#define PATIENCE_NS UINT64_C(30000000000)

static struct lock reporting;
static bool has_told; /* with that lock */

/* NULL for an error that is not the doing of the work that was running. */
static const char *fault_name(int status)
{
    switch (status) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
        return "illegal address";
    case CUDA_ERROR_LAUNCH_TIMEOUT:
        return "timeout";
    case CUDA_ERROR_ASSERT:
        return "failed assertion";
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
        return "stack error";
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
        return "illegal instruction";
    case CUDA_ERROR_MISALIGNED_ADDRESS:
        return "misaligned address";
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
        return "invalid address space";
    case CUDA_ERROR_INVALID_PC:
        return "invalid program counter";
    case CUDA_ERROR_LAUNCH_FAILED:
        return "launch failure";
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
        return "leak of tensor memory";
    default:
        return NULL;
    }
}

/* ---- Which contexts have died ---- */

/* A stream of its own, since a question about one of the program's could spoil a capture. */
static bool answers_with_fault(void *context)
{
    void *stream = NULL;
    int mode = 0;
    int status = driver_enter_context(context, &mode);
    if (status != 0)
        return api_is_sticky((unsigned)status);
    if ((status = cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)) == 0) {
        status = cuda.cuStreamQuery(stream);
        cuda.cuStreamDestroy_v2(stream);
    }
    driver_leave_context(mode);
    return api_is_sticky((unsigned)status);
}

static struct mark_page *first_page(void)
{
    lock_take(&watch_lock);
    struct mark_page *page = mark_pages;
    lock_release(&watch_lock);
    return page;
}

static bool any_page_is(enum context_health health)
{
    const struct mark_page *page = first_page();
    while (page && !(page->context && page->health == health))
        page = page->next;
    return page != NULL;
}

static void change_health(enum context_health from, enum context_health to)
{
    for (struct mark_page *page = first_page(); page; page = page->next) {
        if (page->context && page->health == from)
            page->health = to;
    }
}

/*
 * The call may be about an event or a stream of any context, so where there are several, each is
 * asked. If none owns up, and no earlier fault explains the error, all are taken for dead. False if
 * there is no news.
 */
static bool find_dead_contexts(void)
{
    page_of(context_of_thread());
    for (struct mark_page *page = first_page(); page && contexts_are_several; page = page->next) {
        void *context = page->context;
        if (context && page->health == CONTEXT_LIVES && answers_with_fault(context))
            page->health = CONTEXT_JUST_DIED;
    }
    if (!any_page_is(CONTEXT_JUST_DIED) && any_page_is(CONTEXT_DEAD))
        return false;
    if (!any_page_is(CONTEXT_JUST_DIED))
        change_health(CONTEXT_LIVES, CONTEXT_JUST_DIED);
    bool is_news = any_page_is(CONTEXT_JUST_DIED) || !has_told;
    has_told = true;
    return is_news;
}

/* ---- The report ---- */

static void print_freed(struct buffer *text, const struct passed_pointer *pointer,
                        const struct freed_memory *memory)
{
    passed_pointer_print(text, pointer);
    buffer_puts(text, ", points into ");
    text_size(text, memory->bytes);
    buffer_puts(text, " of freed memory");
    stack_print_place(text, ", allocated at ", memory->allocated);
    stack_print_place(text, memory->was_mapping ? ", unmapped at " : ", freed at ", memory->freed);
}

static void say_freed_pointers(struct buffer *text, const char *indent,
                               const struct suspect_work *suspect)
{
    size_t count = 0;
    ARRAY_EACH (pointer, &suspect->operation.pointers) {
        struct freed_memory memory;
        if (!frees_find(pointer->address, suspect, &memory) || ++count > SHOWN_POINTERS)
            continue;
        buffer_puts(text, indent);
        print_freed(text, pointer, &memory);
        message_flush(text);
    }
    if (count > SHOWN_POINTERS)
        message("%sso do %zu more", indent, count - SHOWN_POINTERS);
}

static void say_list(struct buffer *text, const struct suspect_list *suspects)
{
    for (size_t i = 0; i < suspects->count && i < SHOWN_SUSPECTS; i++) {
        buffer_puts(text, "  ");
        words_for_suspect(text, &suspects->items[i]);
        message_flush(text);
        say_freed_pointers(text, "    ", &suspects->items[i]);
    }
    if (suspects->count > SHOWN_SUSPECTS)
        message("  and %zu more", suspects->count - SHOWN_SUSPECTS);
}

/* `function` is NULL if no call of the program's has returned it. */
static void report(int status, const char *function, const struct suspect_list *suspects)
{
    const char *name = fault_name(status);
    struct buffer text = {0};
    buffer_puts(&text, name ? name : driver_error(status));
    if (name && suspects->count == 1) {
        buffer_puts(&text, " in ");
        words_for_suspect(&text, suspects->items);
        message_flush(&text);
        say_freed_pointers(&text, "  ", suspects->items);
    } else {
        if (suspects->count == 0)
            buffer_puts(&text,
                        "; its cause is not known, since no work that cupatch saw was running");
        else if (name)
            buffer_printf(&text, " in one of %zu suspects:", suspects->count);
        else
            buffer_puts(&text, ", while this was running:");
        message_flush(&text);
        say_list(&text, suspects);
    }
    if (function) {
        buffer_printf(&text, "  %s was the first call to return it", function);
        stack_print_place(&text, ", at ", stack_here());
    } else {
        buffer_puts(&text, "  no call has returned it");
    }
    words_for_process(&text);
    message_flush(&text);
    buffer_free(&text);
}

static void tell_checks(int status, const struct suspect_list *suspects)
{
    struct ARRAY(struct given_launch) launches = {0};
    ARRAY_EACH (suspect, suspects) {
        struct given_launch given = operation_given(&suspect->operation);
        given.kernel_number = suspect->kernel_number;
        array_push(&launches, given);
    }
    checks_tell_fault(status, launches.items, launches.count);
    array_free(&launches);
}

/* What the checks found earlier may be the cause, so it comes first. */
static void notice(int status, const char *function)
{
    mailboxes_collect();
    if (lock_is_held(&reporting) || !lock_take_within(&reporting, PATIENCE_NS))
        return;
    if (find_dead_contexts()) {
        struct suspect_list suspects = suspects_of_fault();
        change_health(CONTEXT_JUST_DIED, CONTEXT_DEAD);
        report(status, function, &suspects);
        if (checks_are_on)
            tell_checks(status, &suspects);
        suspects_free(&suspects);
    }
    lock_release(&reporting);
}

void fault_notice(const struct cupatch_call *call)
{
    notice((int)call->result, call->function->name);
}

void fault_notice_late(int status)
{
    notice(status, NULL);
}

void fault_call_left(void)
{
    lock_abandon(&reporting);
}

void fault_after_fork(void)
{
    reporting = (struct lock){0};
    has_told = false;
}
