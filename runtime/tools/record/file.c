/* The recording's file, and the records that any handler may write. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "api/values.h"
#include "base/clock.h"
#include "base/lock.h"
#include "tools/output/mapping.h"
#include "tools/output/output.h"
#include "tools/record/recorder.h"

#define OWNER_ONLY 0600
#define MAX_HELD ((size_t)256 << 20)
#define TIME_STEP_NS 10000000U

static struct output output;
static unsigned files_begun;
static uint64_t last_id;

static struct {
    struct recording_writer writer;
    void *live;
    struct buffer held; /* the file's bytes, until it is claimed */
    struct lock held_lock;
    bool tried;
    bool open;
    bool faulted;
    bool has_device;
    int device;
    uint64_t context, wanted_context;
    const struct stack *stack;
    uint64_t start_ns, noted_ns;
    struct map names;
} file;

bool file_init(const char *value, struct error *error)
{
    bool usable = output_init_mapped(&output, SETTING_RECORD, value, error);
    output.file.owner_only = true;
    return usable;
}

/* Several threads may pack data at once. */
static bool write_at(void *context, const void *bytes, size_t size, uint64_t offset)
{
    if (file.live)
        return output_write_at(context, bytes, size, offset);
    HOLD_SIGNALS;
    lock_take(&file.held_lock);
    bool held = offset + size <= file.held.size
             || buffer_extend(&file.held, offset + size - file.held.size);
    if (held)
        memcpy(file.held.data + offset, bytes, size);
    lock_release(&file.held_lock);
    return held;
}

bool file_begin(void)
{
    if (file.tried)
        return false;
    HOLD_SIGNALS;
    void *start = calloc(1, RECORDING_LIVE_SIZE);
    file.tried = true;
    files_begun++;
    output.registered = true;
    file.start_ns = clock_nanoseconds();
    file.open = start && buffer_extend(&file.held, RECORDING_LIVE_SIZE)
             && recording_start(&file.writer, write_at, &output, start);
    if (!file.open) {
        free(start);
        output_stop(&output);
    }
    return file.open;
}

/* The start is written before it is mapped, since a store cannot report a full disk. */
static bool move_to_file(void)
{
    memcpy(file.held.data, file.writer.header, RECORDING_LIVE_SIZE);
    if (fchmod(output.file.fd, OWNER_ONLY) != 0
        || !output_write_at(&output, file.held.data, file.held.size, 0))
        return false;
    void *live = mapping_new(NULL, RECORDING_LIVE_SIZE, MAP_SHARED, output.file.fd, 0);
    if (!live)
        return false;
    free(file.writer.header);
    file.writer.header = file.live = live;
    buffer_free(&file.held);
    return true;
}

bool file_claim(void)
{
    if (file.open && !file.live) {
        HOLD_SIGNALS;
        file.open = output_claim(&output) && move_to_file();
        if (!file.open)
            output_stop(&output);
    }
    return file.open;
}

const char *file_path(void)
{
    return buffer_text(&output.file.path);
}

/* A process that sent no work takes the name now, unless it ran a program that may have. */
void file_finish(void)
{
    HOLD_SIGNALS;
    if (file.open && output_finish(&output) && file_claim() && !recording_finish(&file.writer))
        output_stop(&output);
    file.open = false;
    file.tried = true;
}

void file_next(void)
{
    HOLD_SIGNALS;
    if (file.live)
        mapping_free(file.live, RECORDING_LIVE_SIZE);
    map_free(&file.names);
    buffer_free(&file.held);
    memset(&file, 0, sizeof file);
    output_next(&output);
}

unsigned file_number(void)
{
    return files_begun;
}

void file_after_fork(void)
{
    if (file.live)
        mapping_free(file.live, RECORDING_LIVE_SIZE);
    memset(&file, 0, sizeof file);
    output_after_fork(&output);
}

bool file_has_fault(void)
{
    return file.faulted;
}

struct recording_writer *recorder_writer(void)
{
    if (file.open && file.writer.failure)
        file_finish();
    return file.open ? &file.writer : NULL;
}

void file_use_context(uint64_t context)
{
    file.wanted_context = context;
}

const struct stack *file_use_stack(const struct stack *stack)
{
    const struct stack *before = file.stack;
    file.stack = stack;
    return before;
}

uint64_t file_context(void)
{
    return file.wanted_context ? file.wanted_context : file.context;
}

static bool needs_context(enum record_type type)
{
    switch (type) {
    case RECORD_MODULE:
    case RECORD_ALLOCATE:
    case RECORD_FREE:
    case RECORD_COPY:
    case RECORD_LAUNCH:
    case RECORD_GRAPH_LAUNCH:
    case RECORD_WAIT:
    case RECORD_CALLBACK:
    case RECORD_CALL:
    case RECORD_GATE:
        return true;
    default:
        return false;
    }
}

/* Gives the writer, after the records that say where and when the next one is made. */
static struct recording_writer *writer_for(enum record_type type)
{
    if (file.held.size > MAX_HELD)
        file_claim();
    struct recording_writer *writer = recorder_writer();
    if (!writer || file.faulted)
        return type == RECORD_GAP ? writer : NULL;
    uint64_t now = clock_nanoseconds() - file.start_ns;
    if (!file.noted_ns || now > file.noted_ns + TIME_STEP_NS) {
        file.noted_ns = now | 1;
        recording_add(writer, RECORD_TIME, &file.noted_ns, sizeof now, NULL, 0);
    }
    if (file_context() != file.context && needs_context(type)) {
        uint64_t context = file_context();
        file.context = 0;
        recording_add(writer, RECORD_CONTEXT, &context, sizeof context, NULL, 0);
        file.context = context;
    }
    if (record_may_have_stack(type))
        recording_set_stack(writer, file.stack);
    if (type == RECORD_CONTEXT_END)
        file.context = file.wanted_context = 0;
    return writer;
}

void emit(enum record_type type, const void *words, size_t words_size, const void *bytes,
          size_t size)
{
    struct recording_writer *writer = writer_for(type);
    if (writer)
        recording_add(writer, type, words, words_size, bytes, size);
}

void emit_data(enum record_type type, const void *words, size_t words_size, const void *data,
               size_t size)
{
    struct recording_writer *writer = writer_for(type);
    if (writer)
        recording_add_data(writer, type, words, words_size, data, size);
}

uint64_t emit_name(const char *text)
{
    uint64_t id = (uintptr_t)map_get(&file.names, (uintptr_t)text);
    if (!id) {
        id = recorder_new_id();
        emit(RECORD_NAME, &id, sizeof id, text, strlen(text));
        map_put(&file.names, (uintptr_t)text, (void *)(uintptr_t)id);
    }
    return id;
}

void emit_result(uint64_t result)
{
    if (api_is_sticky(result)) {
        emit_value(RECORD_FAULT, result);
        file.faulted = true;
    }
}

void emit_limit(uint64_t context, int limit, size_t value)
{
    struct record_call record = {emit_name("cuCtxSetLimit"), 0, {(uint64_t)limit, value}};
    file_use_context(context);
    emit(RECORD_CALL, &record, offsetof(struct record_call, arguments[2]), NULL, 0);
}

uint64_t recorder_new_id(void)
{
    return ++last_id;
}

static void describe_device(int device)
{
    char name[256] = "";
    int version = 0;
    recorder_unlock();
    cuda.cuDeviceGetName(name, sizeof name - 1, device);
    cuda.cuDriverGetVersion(&version);
    struct record_device record = {driver_architecture(device), (unsigned)version};
    recorder_lock();
    emit(RECORD_DEVICE, &record, sizeof record, name, strlen(name));
}

bool recorder_accepts_device(int device)
{
    if (!file.has_device) {
        file.has_device = true;
        file.device = device;
        describe_device(device);
    }
    return device == file.device || emit_gap(0, "device %d is a second device", device);
}
