#include "format/trace/internal.h"

#include <string.h>

#include "api/meaning.h"

__attribute__((noinline)) static bool load_block(struct trace_cursor *cursor,
                                                 struct trace_position *position)
{
    struct trace_reader *reader = cursor->reader;
    const struct trace_block_list *blocks = cursor->blocks;
    if (reader->failed || position->next_block == blocks->places.count)
        return false;

    struct trace_place place = blocks->places.items[position->next_block++];
    const struct trace_block *block =
        place.offset == blocks->mapped_at
            ? (const struct trace_block *)blocks->newest.data
            : trace_file_load(&reader->file, place, &position->scratch, &reader->error);
    if (!block) {
        reader->failed = true;
        return false;
    }
    reader->blocks_read += position == &cursor->position;
    position->at = block->body;
    position->end = block->body + (block->mapped_at == blocks->mapped_at ? block->used : 0);
    return true;
}

/* Ends a block list at a bad record. That is no error in a file that is truncated or in use. */
__attribute__((noinline)) static void give_up(struct trace_cursor *cursor,
                                              struct trace_position *position)
{
    struct trace_reader *reader = cursor->reader;
    if (!reader->file.truncated && !reader->file.in_use && !reader->failed) {
        reader->failed = true;
        trace_damaged_at(cursor->blocks->places.items[position->next_block - 1].offset,
                         &reader->error);
    }
    position->at = position->end;
    position->next_block = cursor->blocks->places.count;
}

static inline const struct trace_record *next_record(struct trace_cursor *cursor,
                                                     struct trace_position *position)
{
    while (position->at == position->end) {
        if (!load_block(cursor, position))
            return NULL;
    }
    const struct trace_record *record = (const struct trace_record *)position->at;
    size_t left = (size_t)(position->end - position->at);
    if (left < sizeof *record || record->size < sizeof *record || record->size > left) {
        give_up(cursor, position);
        return NULL;
    }
    position->at += record->size;
    return record;
}

static struct trace_tally *sum_of(struct trace_cursor *cursor, enum trace_tally_kind kind,
                                  uint32_t key)
{
    return &cursor->reader->sums.tallies[kind][key];
}

static bool text_named(const struct trace_cursor *cursor, uint32_t number, const char **text)
{
    return trace_named(&cursor->reader->names.texts, number, text);
}

static const struct trace_function *function_named(const struct trace_cursor *cursor,
                                                   uint32_t number)
{
    const struct trace_function *function = NULL;
    return trace_named(&cursor->reader->names.functions, number, &function) ? function : NULL;
}

static bool ends_with_text(const struct trace_record *head)
{
    return ((const char *)head)[head->size - 1] == '\0';
}

/* ---- Calls ---- */

struct call_end {
    const struct trace_return_record *record; /* NULL if it has none */
    bool left;
    uint64_t left_at; /* in ticks */
    uint64_t next_at; /* of the next start or end at its depth or above; 0 if there is none */
};

/* How the call just read ended. Its own record may still follow one that says it was left. */
__attribute__((noinline)) static struct call_end find_end(struct trace_cursor *cursor,
                                                          unsigned depth)
{
    struct call_end end = {0};
    uint64_t base = cursor->base;
    struct trace_position *ahead = &cursor->ahead;
    ahead->at = cursor->position.at;
    ahead->end = cursor->position.end;
    ahead->next_block = cursor->position.next_block;
    for (const struct trace_record *record = NULL; (record = next_record(cursor, ahead));) {
        bool ends = record->kind == TRACE_RECORD_RETURN || record->kind == TRACE_RECORD_UNWIND;
        bool starts = record->kind == TRACE_RECORD_CALL || record->kind == TRACE_RECORD_ENTER
                   || record->kind == TRACE_RECORD_FAILURE;
        if (ends && record->depth == depth && record->size >= sizeof(struct trace_return_record))
            end.record = (const struct trace_return_record *)record;
        if ((ends || starts) && record->depth <= depth) {
            end.next_at = base + record->time;
            break;
        }
        if (record->kind == TRACE_RECORD_THREAD
            && record->size >= sizeof(struct trace_thread_record))
            base = ((const struct trace_thread_record *)record)->base;
        if (record->kind == TRACE_RECORD_LEFT && record->depth <= depth && !end.left)
            end = (struct call_end){.left = true, .left_at = base + record->time};
    }
    return end;
}

static bool take_launch(struct trace_cursor *cursor, struct trace_call *call, bool is_whole)
{
    const struct trace_launch_part *part = (const struct trace_launch_part *)call->encoded.bytes;
    if (call->encoded.size < sizeof *part || !text_named(cursor, part->name, &call->kernel))
        return false;
    call->encoded.bytes += sizeof *part;
    call->encoded.size -= sizeof *part;
    if (!is_whole && call->encoded.size > 0)
        return true;

    cursor->launch = (struct cupatch_launch){
        .struct_size = sizeof cursor->launch,
        .shared_bytes = part->shared_bytes,
        .name = trace_demangled(&cursor->reader->names, call->kernel),
        .kernel = (const void *)(uintptr_t)part->kernel,
        .grid = {part->grid[0], part->grid[1], part->grid[2]},
        .block = {part->block[0], part->block[1], part->block[2]},
        .stream = (void *)(uintptr_t)part->stream,
    };
    call->encoded.launch = &cursor->launch;
    return true;
}

/* Completes a call from the record that ends it; false if there is none. Times stay in ticks. */
static bool take_end(struct trace_cursor *cursor, struct trace_call *call, uint64_t start)
{
    struct call_end end = find_end(cursor, call->depth);
    if (!end.record) {
        call->encoded.result = 0;
        call->duration = end.left_at > start ? end.left_at - start : 0;
        call->outcome = end.left ? TRACE_UNWOUND : TRACE_IN_PROGRESS;
        return false;
    }
    call->encoded.result = end.record->result;
    call->duration = end.record->duration;
    call->outcome = end.record->head.kind == TRACE_RECORD_RETURN ? TRACE_RETURNED : TRACE_UNWOUND;
    call->encoded.bytes = (const unsigned char *)(end.record + 1);
    call->encoded.size = end.record->head.size - sizeof *end.record;
    return true;
}

static uint64_t shared_duration(struct trace_cursor *cursor, unsigned depth, uint64_t start)
{
    uint64_t next = find_end(cursor, depth).next_at;
    uint64_t end =
        next > 0 && (next < cursor->last_end || cursor->last_end == 0) ? next : cursor->last_end;
    return end > start ? end - start : 0;
}

__attribute__((always_inline)) static inline enum decoding
decode_call(struct trace_cursor *cursor, const struct trace_record *head)
{
    const struct trace_call_record *record = (const struct trace_call_record *)head;
    const struct trace_function *function = function_named(cursor, record->function);
    if (!function)
        return UNREADABLE;

    const struct cupatch_function *described = &function->described;
    struct trace_call *call = &cursor->event.call;
    *call = (struct trace_call){
        .encoded = {.function = described,
                    .bytes = (const unsigned char *)(record + 1),
                    .size = head->size - sizeof *record,
                    .result = record->result},
        .duration = record->duration,
        .depth = head->depth,
        .outcome = described->flags & CUPATCH_UNKNOWN ? TRACE_UNTIMED : TRACE_RETURNED,
    };
    cursor->event.stack = function->has_stack ? cursor->stack : NULL;
    uint64_t start = cursor->base + head->time;
    bool is_whole = head->kind == TRACE_RECORD_CALL || take_end(cursor, call, start);
    if (described->flags & CUPATCH_LAUNCH && !take_launch(cursor, call, is_whole))
        return UNREADABLE;
    if (!is_whole && call->encoded.size > function->argument_bytes)
        call->encoded.size = function->argument_bytes;
    call->encoded.returned = call->outcome == TRACE_RETURNED;
    if (head->kind == TRACE_RECORD_CALL && record->duration == TRACE_SHARED_TIMES)
        call->duration = shared_duration(cursor, head->depth, start);
    cursor->last_end = call->outcome == TRACE_IN_PROGRESS ? 0 : start + call->duration;

    struct trace_tally *sum = sum_of(cursor, TRACE_TALLY_CALL, record->function);
    sum->count++;
    sum->errors += call->encoded.result != 0 && call->encoded.returned
                && api_failed(described, call->encoded.result);
    sum->amount += call->duration;
    call->duration = trace_nanoseconds(&cursor->reader->file, call->duration);
    return DECODED;
}

static enum decoding decode_failure(struct trace_cursor *cursor, const struct trace_record *head)
{
    const struct trace_failure_record *record = (const struct trace_failure_record *)head;
    const struct trace_function *function = function_named(cursor, record->function);
    if (!function)
        return UNREADABLE;
    cursor->event.call = (struct trace_call){
        .encoded = {.function = &function->described,
                    .bytes = (const unsigned char *)(record + 1),
                    .size = head->size - sizeof *record,
                    .result = record->result,
                    .returned = true},
        .depth = head->depth,
        .outcome = TRACE_RETURNED,
        .counted = true,
    };
    sum_of(cursor, TRACE_TALLY_CALL, record->function)->errors++;
    return DECODED;
}

/* ---- The other records ---- */

static enum decoding decode_thread(struct trace_cursor *cursor, const struct trace_record *head)
{
    const struct trace_thread_record *record = (const struct trace_thread_record *)head;
    if (!ends_with_text(head))
        return UNREADABLE;
    cursor->base = record->base;
    if (record->thread == cursor->event.thread
        && strcmp(record->name, buffer_text(&cursor->thread_name)) == 0)
        return SKIPPED;
    buffer_truncate(&cursor->thread_name, 0);
    buffer_puts(&cursor->thread_name, record->name);
    cursor->event.thread = record->thread;
    cursor->event.text = record->name;
    return DECODED;
}

static enum decoding decode_head(struct trace_cursor *cursor, const struct trace_record *head)
{
    (void)cursor, (void)head;
    return DECODED;
}

static enum decoding decode_stack(struct trace_cursor *cursor, const struct trace_record *head)
{
    uint32_t number = ((const struct trace_stack_record *)head)->stack;
    return stack_reader_find(&cursor->reader->names.stacks, number, &cursor->stack) ? SKIPPED
                                                                                    : UNREADABLE;
}

static enum decoding decode_kernel(struct trace_cursor *cursor, const struct trace_record *head)
{
    const struct trace_kernel_record *record = (const struct trace_kernel_record *)head;
    const char *kernel = NULL;
    if (!text_named(cursor, record->name, &kernel))
        return UNREADABLE;
    cursor->event.counted = (struct trace_counted){
        .kernel = kernel, .direction = COPY_DIRECTIONS, .failed = record->failed != 0};
    struct trace_tally *sum = sum_of(cursor, TRACE_TALLY_KERNEL, record->name);
    sum->count++;
    sum->errors += record->failed != 0;
    return DECODED;
}

static enum cupatch_work_kind kind_of_work(const struct trace_gpu_record *record,
                                           const struct cupatch_function *function)
{
    unsigned kind = LATER_MEMBER(record, kind);
    if (kind >= CUPATCH_WORK_LAUNCH && kind <= CUPATCH_WORK_MEMSET)
        return kind;
    if (function->flags & CUPATCH_LAUNCH)
        return CUPATCH_WORK_LAUNCH;
    return api_traits_of(function->name, NULL) & TRAIT_OF_GRAPH ? CUPATCH_WORK_GRAPH
                                                                : CUPATCH_WORK_COPY;
}

static enum decoding decode_gpu(struct trace_cursor *cursor, const struct trace_record *head)
{
    const struct trace_gpu_record *record = (const struct trace_gpu_record *)head;
    const struct trace_function *function = function_named(cursor, record->function);
    const char *kernel = NULL;
    if (!function || !text_named(cursor, record->kernel, &kernel)
        || !stack_reader_find(&cursor->reader->names.stacks, LATER_MEMBER(record, stack),
                              &cursor->event.stack))
        return UNREADABLE;

    uint64_t now = trace_nanoseconds(&cursor->reader->file, cursor->base + head->time);
    cursor->event.gpu = (struct trace_gpu){
        .function = &function->described,
        .kernel = kernel,
        .start = now > record->age_ns ? now - record->age_ns : 0,
        .duration = record->duration_ns,
        .sent = trace_nanoseconds(&cursor->reader->file, LATER_MEMBER(record, sent)),
        .direction = record->direction < COPY_DIRECTIONS ? record->direction : COPY_DIRECTIONS,
        .context = record->context,
        .stream = record->stream,
        .thread = record->thread,
        .device = record->device,
        .kind = kind_of_work(record, &function->described),
        .exact = LATER_MEMBER(record, exact) != 0,
    };
    struct trace_tally *sum = cursor->event.gpu.kind == CUPATCH_WORK_LAUNCH
                                ? sum_of(cursor, TRACE_TALLY_KERNEL, record->kernel)
                                : sum_of(cursor, TRACE_TALLY_CALL, record->function);
    sum->timed++;
    sum->gpu_ns += record->duration_ns;
    if (record->direction < COPY_DIRECTIONS)
        sum_of(cursor, TRACE_TALLY_COPY, record->direction)->gpu_ns += record->duration_ns;
    return DECODED;
}

static enum decoding decode_copy(struct trace_cursor *cursor, const struct trace_record *head)
{
    const struct trace_copy_record *record = (const struct trace_copy_record *)head;
    if (record->direction >= COPY_DIRECTIONS)
        return SKIPPED;
    cursor->event.counted = (struct trace_counted){.bytes = record->bytes,
                                                   .direction = record->direction,
                                                   .pageable = LATER_MEMBER(record, pageable) != 0};
    struct trace_tally *sum = sum_of(cursor, TRACE_TALLY_COPY, record->direction);
    sum->count++;
    sum->amount += record->bytes;
    return DECODED;
}

static enum decoding decode_range(struct trace_cursor *cursor, const struct trace_record *head)
{
    const struct trace_range_record *record = (const struct trace_range_record *)head;
    const char *domain = NULL;
    if (!ends_with_text(head) || !text_named(cursor, record->domain, &domain))
        return UNREADABLE;
    cursor->event.range = (struct trace_range){record->text, domain ? domain : "", record->id};
    return DECODED;
}

#define RANGE_SIZE (sizeof(struct trace_range_record) + 1)

/* Return, unwind and left records have no row: they are read with the call that they end. */
static const struct record_decoder {
    enum decoding (*decode)(struct trace_cursor *cursor, const struct trace_record *head);
    size_t least_size;
    enum trace_event_kind kind;
} decoders[TRACE_RECORD_KINDS] = {
    [TRACE_RECORD_THREAD] = {decode_thread, sizeof(struct trace_thread_record) + 1, TRACE_THREAD},
    [TRACE_RECORD_CALL] = {decode_call, sizeof(struct trace_call_record), TRACE_CALL},
    [TRACE_RECORD_ENTER] = {decode_call, sizeof(struct trace_call_record), TRACE_CALL},
    [TRACE_RECORD_FAILURE] = {decode_failure, sizeof(struct trace_failure_record), TRACE_CALL},
    [TRACE_RECORD_KERNEL] = {decode_kernel, sizeof(struct trace_kernel_record), TRACE_COUNTED},
    [TRACE_RECORD_GPU] = {decode_gpu, offsetof(struct trace_gpu_record, sent), TRACE_GPU},
    [TRACE_RECORD_MEMORY] = {trace_decode_memory, offsetof(struct trace_memory_record, id),
                             TRACE_MEMORY},
    [TRACE_RECORD_POOL] = {trace_decode_pool, sizeof(struct trace_pool_record), TRACE_POOL},
    [TRACE_RECORD_BLOCK] = {trace_decode_block, sizeof(struct trace_block_record), TRACE_BLOCK},
    [TRACE_RECORD_COPY] = {decode_copy, offsetof(struct trace_copy_record, pageable),
                           TRACE_COUNTED},
    [TRACE_RECORD_PUSH] = {decode_range, RANGE_SIZE, TRACE_RANGE_PUSH},
    [TRACE_RECORD_POP] = {decode_range, RANGE_SIZE, TRACE_RANGE_POP},
    [TRACE_RECORD_START] = {decode_range, RANGE_SIZE, TRACE_RANGE_START},
    [TRACE_RECORD_END] = {decode_range, RANGE_SIZE, TRACE_RANGE_END},
    [TRACE_RECORD_MARK] = {decode_range, RANGE_SIZE, TRACE_MARK},
    [TRACE_RECORD_STREAM_NAME] = {decode_range, RANGE_SIZE, TRACE_STREAM_NAME},
    [TRACE_RECORD_STACK] = {decode_stack, sizeof(struct trace_stack_record), 0},
    [TRACE_RECORD_NEW_THREAD] = {decode_head, sizeof(struct trace_record), TRACE_NEW_THREAD},
};

_Static_assert(TRACE_RECORD_KINDS <= 32, "each has a bit of the reader's `kinds`");

__attribute__((always_inline)) static inline enum decoding
decode(struct trace_cursor *cursor, const struct trace_record *head, unsigned kind)
{
    const struct record_decoder *decoder = &decoders[kind];
    if (!(cursor->reader->kinds >> kind & 1) || !decoder->decode)
        return SKIPPED;
    bool has_stack = decoder->kind == TRACE_COUNTED || decoder->kind == TRACE_MEMORY;
    cursor->event.kind = decoder->kind;
    cursor->event.stack = has_stack ? cursor->stack : NULL;
    return head->size < decoder->least_size ? UNREADABLE : decoder->decode(cursor, head);
}

bool trace_cursor_advance(struct trace_cursor *cursor)
{
    for (const struct trace_record *head = NULL; (head = next_record(cursor, &cursor->position));) {
        /* Most records are whole calls. With the kind a constant, their decoder is inlined. */
        enum decoding decoding = head->kind == TRACE_RECORD_CALL
                                   ? decode(cursor, head, TRACE_RECORD_CALL)
                               : head->kind < TRACE_RECORD_KINDS ? decode(cursor, head, head->kind)
                                                                 : SKIPPED;
        if (decoding == UNREADABLE)
            give_up(cursor, &cursor->position);
        if (decoding != DECODED)
            continue;

        /* Time must not run backwards, though two cores' counters may differ by a few ticks. */
        uint64_t time = trace_nanoseconds(&cursor->reader->file, cursor->base + head->time);
        if (time > cursor->event.time)
            cursor->event.time = time;
        return !cursor->reader->failed;
    }
    return false;
}

void trace_cursor_free(struct trace_cursor *cursor)
{
    buffer_free(&cursor->position.scratch);
    buffer_free(&cursor->ahead.scratch);
    buffer_free(&cursor->thread_name);
}
