/* The recording's file, and the records that any handler may write. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/output/mapping.h"
#include "tools/output/output.h"
#include "tools/record/recorder.h"

#define OWNER_ONLY 0600

static struct output output;

static struct {
    struct recording_writer writer;
    void *live;
    bool tried;
    bool open;
    bool faulted;
    bool has_device;
    int device;
    uint64_t last_id;
    struct map names;
    struct map gaps;
    struct map gap_texts;
} file;

bool file_init(const char *value, struct error *error)
{
    bool usable = output_init_mapped(&output, SETTING_RECORD, value, error);
    output.file.owner_only = true;
    return usable;
}

static bool write_at(void *context, const void *bytes, size_t size, uint64_t offset)
{
    return output_write_at(context, bytes, size, offset);
}

/* Zeros are written first, since a store to a mapping cannot report a full disk. */
static bool start(void)
{
    void *zeros = calloc(1, RECORDING_LIVE_SIZE);
    bool has_room = zeros && fchmod(output.file.fd, OWNER_ONLY) == 0
                 && output_write_at(&output, zeros, RECORDING_LIVE_SIZE, 0);
    free(zeros);
    if (!has_room)
        return false;
    file.live = mapping_new(NULL, RECORDING_LIVE_SIZE, MAP_SHARED, output.file.fd, 0);
    return file.live && recording_start(&file.writer, write_at, &output, file.live);
}

bool file_claim(void)
{
    if (file.tried)
        return false;
    HOLD_SIGNALS;
    file.tried = true;
    file.open = output_claim(&output) && start();
    if (!file.open)
        output_stop(&output);
    return file.open;
}

void file_finish(void)
{
    HOLD_SIGNALS;
    if (file.open && !recording_finish(&file.writer))
        output_stop(&output);
    file.open = false;
    file.tried = true;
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

void emit(enum record_type type, const void *words, size_t words_size, const void *bytes,
          size_t size)
{
    struct recording_writer *writer = recorder_writer();
    if (writer && (!file.faulted || type == RECORD_GAP))
        recording_add(writer, type, words, words_size, bytes, size);
}

void emit_data(enum record_type type, const void *words, size_t words_size, const void *data,
               size_t size)
{
    struct recording_writer *writer = recorder_writer();
    if (writer && !file.faulted)
        recording_add_data(writer, type, words, words_size, data, size);
}

bool emit_gap(uint64_t flags, const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);

    const char *lasting = map_intern(&file.gap_texts, buffer_text(&text));
    if (file.open && (!lasting || !map_get(&file.gaps, (uintptr_t)lasting))) {
        emit(RECORD_GAP, &flags, sizeof flags, text.data, text.size);
        message("%s: %s; the recording is incomplete", buffer_text(&output.file.path), text.data);
    }
    if (lasting)
        map_put(&file.gaps, (uintptr_t)lasting, &file);
    buffer_free(&text);
    return false;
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
    if (driver_error_is_fault((int)result)) {
        emit_value(RECORD_FAULT, result);
        file.faulted = true;
    }
}

uint64_t recorder_new_id(void)
{
    return ++file.last_id;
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
