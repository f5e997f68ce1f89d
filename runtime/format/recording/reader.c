#include "format/recording/reader.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include <zstd.h>

#include "format/recording/hash.h"

/* A program that runs may change the tail while it is read. */
#define LIVE_TRIES 200
#define LIVE_PAUSE_MICROSECONDS 1000

static bool damaged_at(uint64_t offset, struct error *error)
{
    return error_set(error, "damaged at byte %" PRIu64 "; copy or record it again", offset);
}

static bool has(const struct recording_reader *reader, uint64_t offset, uint64_t size)
{
    return offset <= reader->file_size && size <= reader->file_size - offset;
}

static bool read_exactly(const struct recording_reader *reader, void *to, size_t size,
                         uint64_t offset, struct error *error)
{
    if (!has(reader, offset, size))
        return error_set(error, "the file ends at byte %" PRIu64 "; it may be an unfinished copy",
                         reader->file_size);
    ssize_t got = read_at(reader->fd, to, size, offset);
    if (got < 0)
        return error_set(error, "%m");
    return (size_t)got == size || damaged_at(offset, error);
}

bool recording_make_room(struct buffer *buffer, size_t size, struct error *error)
{
    if (size < buffer->capacity) {
        buffer->size = size;
        buffer->data[size] = '\0';
        return true;
    }
    return (size < PTRDIFF_MAX / 2 && buffer_extend(buffer, size - buffer->size))
        || error_set(error, "out of host memory for %zu bytes", size);
}

/* It is kept, since a program that still runs goes on to overwrite it. */
static bool load_tail(struct recording_reader *reader, struct error *error)
{
    uint64_t state = reader->header.tail;
    uint32_t capacity = reader->header.tail_capacity;
    size_t size = tail_size(state);
    if (size > capacity)
        return damaged_at(0, error);
    if (!recording_make_room(&reader->tail, size, error)
        || !read_exactly(reader, reader->tail.data, size, sizeof reader->header, error))
        return false;
    uint64_t digest = tail_digest(reader->tail.data, size);
    return state == tail_state(capacity, tail_chunks(state), size, digest)
        || recording_damaged(error, "its newest records fail their check");
}

/* A finished file has nothing in its tail, where no hash would show damage. */
static bool check_tail(struct recording_reader *reader, struct error *error)
{
    size_t capacity = reader->header.tail_capacity;
    if (capacity > RECORDING_CHUNK_LIMIT)
        return damaged_at(0, error);
    if (reader->header.tail != RECORDING_FINISHED)
        return load_tail(reader, error);
    if (!recording_make_room(&reader->stored, capacity, error)
        || !read_exactly(reader, reader->stored.data, capacity, sizeof reader->header, error))
        return false;
    for (size_t i = 0; i < capacity; i++) {
        if (reader->stored.data[i])
            return damaged_at(sizeof reader->header + i, error);
    }
    return true;
}

static bool measure(struct recording_reader *reader, struct error *error)
{
    struct stat status;
    if (fstat(reader->fd, &status) != 0)
        return error_set(error, "%m");
    reader->file_size = (uint64_t)status.st_size;
    return true;
}

/* The file is measured again at the end, so that it has all the data that the tail names. */
static bool read_start(struct recording_reader *reader, struct error *error)
{
    struct recording_header *header = &reader->header;
    if (!measure(reader, error))
        return false;
    if (reader->file_size == 0)
        return error_set(error, "the file is empty; make a recording with CUPATCH_RECORD=FILE");
    if (!read_exactly(reader, header, sizeof *header, 0, error)
        || memcmp(header->magic, RECORDING_MAGIC, sizeof header->magic) != 0)
        return error_set(error, "not a recording; make one with CUPATCH_RECORD=FILE");
    if (header->version == 0 || header->version > RECORDING_VERSION)
        return error_set(error, "a recording of version %u; use a newer cupatch", header->version);
    return check_tail(reader, error) && measure(reader, error);
}

bool recording_open(struct recording_reader *reader, int fd, struct error *error)
{
    struct stat status;
    *reader = (struct recording_reader){.fd = fd};
    if (fd < 0 || fstat(fd, &status) != 0)
        return error_set(error, "%m");
    if (!S_ISREG(status.st_mode))
        return error_set(
            error,
            S_ISDIR(status.st_mode)
                ? "a folder; name a recording in it"
                : "not a regular file; a recording is read more than once, so save it first");
    for (int tries = 0;; tries++) {
        reader->is_live = file_is_locked(fd);
        if (read_start(reader, error))
            break;
        if (!reader->is_live)
            return false;
        if (tries == LIVE_TRIES)
            return error_set(error, "it is still being written, and cannot be read yet; try again");
        usleep(LIVE_PAUSE_MICROSECONDS);
    }
    reader->decompressor = ZSTD_createDCtx();
    recording_rewind(reader);
    return reader->decompressor || error_set(error, "out of memory");
}

void recording_close(struct recording_reader *reader)
{
    if (reader->fd >= 0)
        close(reader->fd);
    ZSTD_freeDCtx(reader->decompressor);
    buffer_free(&reader->stored);
    buffer_free(&reader->tail);
    buffer_free(&reader->records);
    last_launches_free(&reader->launches);
    stack_reader_free(&reader->stacks);
}

void recording_rewind(struct recording_reader *reader)
{
    reader->next_chunk = sizeof reader->header + reader->header.tail_capacity;
    reader->chunks = reader->stack_entries = 0;
    reader->stack = NULL;
    last_launches_forget(&reader->launches);
    reader->position = reader->records.size;
    reader->ended = reader->failed = false;
}

static bool read_chunk(const struct recording_reader *reader, uint64_t offset,
                       struct recording_chunk *chunk, struct error *error)
{
    return read_exactly(reader, chunk, sizeof *chunk, offset, error)
        && ((chunk->check == recording_chunk_check(*chunk) && chunk->stored <= chunk->size
             && chunk->size <= RECORDING_CHUNK_LIMIT)
            || damaged_at(offset, error));
}

static bool unpack(struct recording_reader *reader, uint64_t offset,
                   const struct recording_chunk *chunk, char *to, struct error *error)
{
    bool plain = chunk->stored == chunk->size;
    if (!plain && !recording_make_room(&reader->stored, chunk->stored, error))
        return false;
    char *stored = plain ? to : reader->stored.data;
    if (!read_exactly(reader, stored, chunk->stored, offset + sizeof *chunk, error))
        return false;
    bool whole = plain
              || ZSTD_decompressDCtx(reader->decompressor, to, chunk->size, stored, chunk->stored)
                     == chunk->size;
    return (whole && recording_hash(to, chunk->size).low == chunk->hash)
        || damaged_at(offset, error);
}

/* The tail counts only if it carries on from the last whole chunk. */
static bool read_tail(struct recording_reader *reader, struct error *error)
{
    bool follows = tail_chunks(reader->header.tail) == reader->chunks++ % (1U << TAIL_CHUNKS_BITS);
    reader->next_chunk = reader->file_size;
    buffer_truncate(&reader->records, 0);
    if (follows && reader->tail.size > 0)
        buffer_append(&reader->records, reader->tail.data, reader->tail.size);
    return !reader->records.failed || error_set(error, "out of memory");
}

/* Leaves `records` empty at the end of the file. A last chunk that is cut short is no error. */
static bool read_records(struct recording_reader *reader, struct error *error)
{
    reader->position = 0;
    for (struct recording_chunk chunk; has(reader, reader->next_chunk, sizeof chunk);) {
        uint64_t offset = reader->next_chunk;
        if (!read_chunk(reader, offset, &chunk, error))
            return false;
        if (!has(reader, offset + sizeof chunk, chunk.stored))
            break;
        reader->next_chunk += sizeof chunk + chunk.stored;
        if ((chunk.kind == CHUNK_RECORDS || reader->checks_data)
            && !(recording_make_room(&reader->records, chunk.size, error)
                 && unpack(reader, offset, &chunk, reader->records.data, error)))
            return false;
        if (chunk.kind == CHUNK_RECORDS) {
            reader->chunks++;
            return chunk.size > 0 || damaged_at(offset, error);
        }
    }
    return read_tail(reader, error);
}

static bool parse(struct recording_reader *reader, struct record *record, struct error *error)
{
    const char *start = reader->records.data + reader->position;
    size_t rest = reader->records.size - reader->position;
    struct record_head head = {0};
    memcpy(&head, start, rest < sizeof head ? rest : sizeof head);
    size_t words_size = head.words * sizeof(uint64_t);
    size_t whole = record_length(head);
    if (whole > rest || head.type == 0)
        return recording_damaged(error, "a record does not fit its chunk");
    if (head.type >= RECORD_TYPE_END && head.type < RECORD_OPTIONAL)
        return error_set(error, "holds a record of type %u; use a newer cupatch", head.type);

    *record = (struct record){
        .type = head.type, .bytes = start + sizeof head + words_size, .size = head.size};
    memcpy(record->words, start + sizeof head,
           words_size < sizeof record->words ? words_size : sizeof record->words);
    reader->position += whole;
    return head.type != RECORD_END || (whole == rest && reader->next_chunk == reader->file_size)
        || error_set(error, "other bytes follow the recording's end; copy it again");
}

static bool follow_launches(struct recording_reader *reader, struct record *record,
                            struct error *error)
{
    struct last_launches *last = &reader->launches;
    if (record->type == RECORD_LAUNCH)
        return launch_remember(last, record->launch.kernel, record->bytes, record->size)
            || error_set(error, "out of memory");
    if (record->type == RECORD_LAUNCH_ROUND)
        launches_begin_round(last);
    return record->type != RECORD_LAUNCH_CHANGES || launch_from_changes(last, record)
        || recording_damaged(error, "a launch does not fit the one before it");
}

static bool follow_stacks(struct recording_reader *reader, struct record *record,
                          struct error *error)
{
    bool good = true;
    if (record->type == RECORD_STACK_ENTRY
        && reader->stack_entries++ == reader->stack_entries_known) {
        good = stack_reader_add(&reader->stacks, record->bytes, record->size);
        reader->stack_entries_known += good;
    }
    if (record->type == RECORD_STACK)
        good = stack_reader_find(&reader->stacks, record->value, &reader->stack);
    record->stack = record_may_have_stack(record->type) ? reader->stack : NULL;
    return good || recording_damaged(error, "a stack makes no sense");
}

bool recording_next(struct recording_reader *reader, struct record *record, struct error *error)
{
    while (!reader->ended && !reader->failed) {
        if (reader->position == reader->records.size)
            reader->failed = !read_records(reader, error);
        if (reader->failed || reader->records.size == 0)
            return false;
        reader->failed = !parse(reader, record, error) || !follow_launches(reader, record, error)
                      || !follow_stacks(reader, record, error);
        reader->ended = !reader->failed && record->type == RECORD_END;
        if (!reader->failed && !reader->ended && record->type < RECORD_OPTIONAL
            && record->type != RECORD_LAUNCH_ROUND)
            return true;
    }
    return false;
}

bool recording_holds(const struct record *record, uint64_t size)
{
    if (size <= RECORDING_INLINE)
        return record->size == size;
    return record->size == ((size - 1) / RECORDING_PIECE + 1) * sizeof(uint64_t);
}

bool recording_load(struct recording_reader *reader, const struct record *record, uint64_t size,
                    struct buffer *out, struct error *error)
{
    if (!recording_holds(record, size))
        return recording_damaged(error, "a record lacks its data");
    if (!recording_make_room(out, size, error))
        return false;
    if (size <= RECORDING_INLINE) {
        memcpy(out->data, record->bytes, size);
        return true;
    }
    const uint64_t *offset = (const void *)record->bytes;
    for (size_t done = 0; done < size; done += RECORDING_PIECE, offset++) {
        struct recording_chunk chunk;
        if (!read_chunk(reader, *offset, &chunk, error))
            return false;
        if (chunk.size != (size - done < RECORDING_PIECE ? size - done : RECORDING_PIECE))
            return damaged_at(*offset, error);
        if (!unpack(reader, *offset, &chunk, out->data + done, error))
            return false;
    }
    return true;
}
