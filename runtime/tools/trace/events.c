#include "tools/trace/internal.h"

#include <stdio.h>
#include <string.h>

/* A thread that is taken away in between writes the record again. Its time means nothing. */
void writer_change_stack(struct thread_writer *writer, const struct stack *stack)
{
    uint64_t now = writer->base;
    uint32_t number = define_stack(stack);
    writer->has_stack_record = false;
    struct trace_stack_record *record = writer_reserve(writer, sizeof *record, &now);
    if (!record)
        return;
    record->stack = number;
    writer_commit(writer, &record->head, TRACE_RECORD_STACK, sizeof *record);
    writer->stack = stack;
    PUBLISH(writer->has_stack_record, true);
}

/* As writer_open, for a record that has a stack. */
static struct thread_writer *open_with_stack(const struct stack *stack)
{
    stack = stack ? stack : trace_stack();
    struct thread_writer *writer = writer_open();
    if (writer)
        writer_set_stack(writer, stack);
    return writer;
}

void trace_add_kernel(const char *name, const struct stack *stack, bool failed, uint64_t now)
{
    struct thread_writer *writer = open_with_stack(stack);
    if (!writer)
        return;
    uint32_t number = define_text(name);
    struct trace_tally *tally = writer_tally(writer, TRACE_TALLY_KERNEL, number);
    if (tally) {
        tally->count++;
        tally->errors += failed;
    }
    struct trace_kernel_record *record = writer_reserve(writer, sizeof *record, &now);
    if (record) {
        record->name = number;
        record->failed = failed;
        writer_commit(writer, &record->head, TRACE_RECORD_KERNEL, sizeof *record);
    }
    writer_close(writer);
}

static void tally_span(struct thread_writer *writer, const struct trace_gpu_record *record,
                       bool is_kernel)
{
    struct trace_tally *tally = is_kernel
                                  ? writer_tally(writer, TRACE_TALLY_KERNEL, record->kernel)
                                  : writer_tally(writer, TRACE_TALLY_CALL, record->function);
    if (tally) {
        tally->timed++;
        tally->gpu_ns += record->duration_ns;
    }
    if (record->direction < COPY_DIRECTIONS
        && (tally = writer_tally(writer, TRACE_TALLY_COPY, record->direction)))
        tally->gpu_ns += record->duration_ns;
}

/* The record's time and `now_ns` must be of one moment, or the span moves by their difference. The
 * thread may lose its core between the two. */
static struct trace_gpu_record *reserve_span(struct thread_writer *writer, uint64_t *now_ns)
{
    const uint64_t moment_ticks = 1024;
    for (int tries = 3;; tries--) {
        uint64_t now = trace_clock_ticks();
        struct trace_gpu_record *record = writer_reserve(writer, sizeof *record, &now);
        *now_ns = clock_nanoseconds();
        if (!record || trace_clock_ticks() - now < moment_ticks || tries == 0)
            return record;
    }
}

void trace_add_span(const struct gpu_span *span)
{
    struct thread_writer *writer = writer_open();
    if (!writer)
        return;
    store_set_flag(span->exact ? TRACE_EXACT_TIMES : TRACE_EVENT_TIMES);
    uint16_t function = define_function(span->function);
    uint32_t kernel = define_text(span->kernel);
    uint32_t stack = store_has_stacks ? define_stack(span->stack) : 0;
    uint64_t now_ns = 0;
    struct trace_gpu_record *record = function ? reserve_span(writer, &now_ns) : NULL;
    if (record) {
        *record = (struct trace_gpu_record){
            .head = record->head,
            .age_ns = now_ns - span->start_ns,
            .duration_ns = span->duration_ns,
            .context = (uintptr_t)span->context,
            .stream = (uintptr_t)span->stream,
            .thread = span->thread,
            .kernel = kernel,
            .function = function,
            .device = (uint16_t)span->device,
            .kind = (uint8_t)span->kind,
            .exact = span->exact,
            .direction = (uint8_t)span->direction,
            .sent = span->sent ? span->sent - trace_clock.start_ticks : 0,
            .stack = stack,
        };
        writer_commit(writer, &record->head, TRACE_RECORD_GPU, sizeof *record);
        tally_span(writer, record, span->kind == CUPATCH_WORK_LAUNCH);
    }
    writer_close(writer);
}

void trace_add_copy(enum copy_direction direction, uint64_t bytes, bool pageable)
{
    struct thread_writer *writer = open_with_stack(NULL);
    if (!writer)
        return;
    struct trace_copy_record record = {
        .bytes = bytes, .direction = (uint8_t)direction, .pageable = pageable};
    struct trace_tally *tally = writer_tally(writer, TRACE_TALLY_COPY, direction);
    if (tally) {
        tally->count++;
        tally->amount += bytes;
    }
    writer_add(writer, TRACE_RECORD_COPY, &record, sizeof record, trace_clock_ticks());
    writer_close(writer);
}

static void add_range(enum trace_record_kind kind, const char *domain, const char *text,
                      uint64_t id)
{
    struct thread_writer *writer = writer_open();
    if (!writer)
        return;
    uint32_t domain_number = define_text(domain);
    size_t length = strnlen(text, ANNOTATION_TEXT_LIMIT);
    size_t size = sizeof(struct trace_range_record) + length + 1;
    uint64_t now = trace_clock_ticks();
    struct trace_range_record *record = writer_reserve(writer, size, &now);
    if (record) {
        record->id = id;
        record->domain = domain_number;
        memcpy(record->text, text, length);
        record->text[length] = '\0';
        writer_commit(writer, &record->head, kind, size);
    }
    writer_close(writer);
}

static void add_name(const char *name)
{
    struct thread_writer *writer = writer_open();
    if (!writer)
        return;
    snprintf(writer->name, sizeof writer->name, "%s", name);
    writer_restart(writer, 0);
    writer_close(writer);
}

void trace_add_annotation(const struct annotation *annotation)
{
    static const enum trace_record_kind kinds[] = {
        [ANNOTATION_MARK] = TRACE_RECORD_MARK, [ANNOTATION_PUSH] = TRACE_RECORD_PUSH,
        [ANNOTATION_POP] = TRACE_RECORD_POP,   [ANNOTATION_START] = TRACE_RECORD_START,
        [ANNOTATION_END] = TRACE_RECORD_END,   [ANNOTATION_STREAM_NAME] = TRACE_RECORD_STREAM_NAME,
    };
    if (annotation->kind == ANNOTATION_THREAD_NAME)
        add_name(annotation->text);
    else
        add_range(kinds[annotation->kind], annotation->domain, annotation->text, annotation->id);
}
