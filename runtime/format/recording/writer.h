/*
 * Writes a recording as it goes, in bounded memory. Callers take turns. After a failed write it
 * drops all that follows, so the file stays readable up to there.
 */
#ifndef CUPATCH_FORMAT_RECORDING_WRITER_H
#define CUPATCH_FORMAT_RECORDING_WRITER_H

#include <pthread.h>

#include "base/buffer.h"
#include "format/recording/launch_changes.h"
#include "format/recording/layout.h"
#include "format/stack_entries.h"

#define RECORDING_TAIL ((size_t)60 << 10)
#define RECORDING_LIVE_SIZE (sizeof(struct recording_header) + RECORDING_TAIL)
#define RECORDING_MAX_PACKERS 8

/* On failure errno has the cause. */
typedef bool recording_sink(void *context, const void *bytes, size_t size, uint64_t offset);

struct recording_packer {
    struct ZSTD_CCtx_s *compressor;
    struct buffer chunk;
};

struct recording_writer {
    recording_sink *sink;
    void *context;
    _Atomic int failure; /* an errno */
    struct recording_header *header;
    bool live; /* `header` is the file's own start */
    uint64_t chunks;
    size_t used;
    uint64_t digest; /* of the tail */
    struct buffer references;
    struct last_launches launches;
    struct stack_writer stacks;
    const struct stack *stack; /* that the next records have */
    struct recording_packer packers[RECORDING_MAX_PACKERS];

    pthread_mutex_t lock; /* for the rest, while several threads pack */
    uint64_t size;
    struct known_piece *known;
};

/* `live` is NULL, or a shared mapping of the file's first RECORDING_LIVE_SIZE bytes. */
bool recording_start(struct recording_writer *writer, recording_sink *sink, void *context,
                     void *live);

/* `words` is the record's struct. */
void recording_add(struct recording_writer *writer, enum record_type type, const void *words,
                   size_t words_size, const void *bytes, size_t size);

/* Gives the records that follow this stack, which lasts as long as the writer, or NULL. */
void recording_set_stack(struct recording_writer *writer, const struct stack *stack);

/* Stores data, and gives the bytes that stand for it in a record. They last until the next call. */
const struct buffer *recording_store(struct recording_writer *writer, const void *data,
                                     size_t size);

/* For a record whose bytes are data. */
void recording_add_data(struct recording_writer *writer, enum record_type type, const void *words,
                        size_t words_size, const void *data, size_t size);

/* After a signal handler has left one of the above. Its record is there whole, or not at all. */
void recording_recover(struct recording_writer *writer);

/* Ends the file and frees the writer. On failure errno has the cause. */
bool recording_finish(struct recording_writer *writer);

#endif
