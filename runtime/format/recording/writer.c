#include "format/recording/writer.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/signals.h"
#include "format/recording/hash.h"

/* Records are packed on the path of a launch, so they get a level that codes no entropy. Quicker
 * levels gain little, and skip so far that they can miss the repeats in a loop of launches.
 * The hooks library has no level above 1; see slim_zstd.c. */
#define RECORDS_LEVEL (-2)
#define DATA_LEVEL 1
#define SAMPLE ((size_t)16 << 10)

#define PIECES_PER_THREAD 2
#define KNOWN_SETS ((size_t)1 << 16)
#define KNOWN_WAYS 4

/* The table forgets its oldest pieces rather than grow: they are then stored again. */
struct known_piece {
    struct recording_hash hash;
    uint64_t offset;
};

struct piece_job {
    struct recording_writer *writer;
    const char *data;
    size_t size;
    uint64_t *offsets;
    atomic_size_t next_piece;
    atomic_size_t next_packer;
};

_Static_assert(RECORDING_TAIL / sizeof(uint64_t) < 1U << TAIL_WORDS_BITS, "the state holds it");

static void publish_tail(struct recording_writer *writer)
{
    struct recording_header *header = writer->header;
    uint64_t state =
        tail_state(header->tail_capacity, writer->chunks, writer->used, writer->digest);
    atomic_store_explicit(&header->tail, state, memory_order_release);
}

bool recording_start(struct recording_writer *writer, recording_sink *sink, void *context,
                     void *live)
{
    *writer = (struct recording_writer){
        .sink = sink,
        .context = context,
        .header = live ? live : calloc(1, RECORDING_LIVE_SIZE),
        .live = live != NULL,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .size = live ? RECORDING_LIVE_SIZE : sizeof *writer->header,
        .known = calloc(KNOWN_SETS * KNOWN_WAYS, sizeof *writer->known),
    };
    if (!writer->header || !writer->known) {
        writer->failure = ENOMEM;
        return false;
    }
    memcpy(writer->header->magic, RECORDING_MAGIC, sizeof writer->header->magic);
    writer->header->version = RECORDING_VERSION;
    writer->header->tail_capacity = live ? RECORDING_TAIL : 0;
    publish_tail(writer);
    return true;
}

/* Weights and noise shrink by a fifth at most, at several times the cost of writing them. */
static bool worth_packing(ZSTD_CCtx *compressor, char *room, const char *bytes, size_t size)
{
    if (size < 8 * SAMPLE)
        return true;
    for (size_t quarter = 1; quarter < 4; quarter += 2) {
        const char *sample = bytes + size / 4 * quarter;
        size_t packed = ZSTD_compressCCtx(compressor, room, size, sample, SAMPLE, DATA_LEVEL);
        if (packed < SAMPLE - SAMPLE / 4)
            return true;
    }
    return false;
}

static bool pack(struct recording_packer *packer, struct recording_chunk chunk, const void *bytes)
{
    size_t needed = sizeof chunk + chunk.size;
    if (!packer->compressor)
        packer->compressor = ZSTD_createCCtx();
    if (packer->chunk.size < needed)
        buffer_extend(&packer->chunk, needed - packer->chunk.size);
    if (!packer->compressor || packer->chunk.failed)
        return false;

    char *room = packer->chunk.data + sizeof chunk;
    int level = chunk.kind == CHUNK_DATA ? DATA_LEVEL : RECORDS_LEVEL;
    size_t packed = chunk.size;
    if (worth_packing(packer->compressor, room, bytes, chunk.size))
        packed = ZSTD_compressCCtx(packer->compressor, room, chunk.size, bytes, chunk.size, level);
    chunk.stored = packed < chunk.size ? (uint32_t)packed : chunk.size;
    if (chunk.stored == chunk.size)
        memcpy(room, bytes, chunk.size);
    chunk.check = recording_chunk_check(chunk);
    memcpy(packer->chunk.data, &chunk, sizeof chunk);
    return true;
}

/* With the lock, or alone. Gives the chunk's offset. */
static uint64_t append(struct recording_writer *writer, const struct recording_packer *packer)
{
    const struct recording_chunk *chunk = (const void *)packer->chunk.data;
    uint64_t offset = writer->size;
    writer->size += sizeof *chunk + chunk->stored;
    if (!writer->failure && !writer->sink(writer->context, chunk, writer->size - offset, offset))
        writer->failure = errno ? errno : EIO;
    return offset;
}

static void append_records(struct recording_writer *writer, const void *bytes, size_t size)
{
    HOLD_SIGNALS;
    struct recording_chunk chunk = {
        .kind = CHUNK_RECORDS, .size = (uint32_t)size, .hash = recording_hash(bytes, size).low};
    if (size > RECORDING_CHUNK_LIMIT || !pack(writer->packers, chunk, bytes))
        writer->failure = ENOMEM;
    else
        append(writer, writer->packers);
    if (!writer->failure) {
        writer->used = 0;
        writer->digest = 0;
        writer->chunks++;
        publish_tail(writer);
        /* The old records must not be overwritten while the old state still counts them. */
        atomic_thread_fence(memory_order_seq_cst);
    }
}

static void lay_out(char *to, struct record_head head, const void *words, const void *bytes)
{
    size_t words_size = head.words * sizeof(uint64_t);
    char *rest = to + sizeof head + words_size;
    memset(rest + recording_padded(head.size) - sizeof(uint64_t), 0, sizeof(uint64_t));
    memcpy(to, &head, sizeof head);
    if (words)
        memcpy(to + sizeof head, words, words_size);
    if (head.size > 0)
        memcpy(rest, bytes, head.size);
}

static void add_record(struct recording_writer *writer, enum record_type type, const void *words,
                       size_t words_size, const void *bytes, size_t size)
{
    struct record_head head = {type, (uint16_t)(words_size / sizeof(uint64_t)), (uint32_t)size};
    size_t whole = record_length(head);
    if (!writer->failure && writer->used > 0 && writer->used + whole > RECORDING_TAIL)
        append_records(writer, writer->header + 1, writer->used);
    if (writer->failure)
        return;

    if (whole <= RECORDING_TAIL) {
        char *record = (char *)(writer->header + 1) + writer->used;
        lay_out(record, head, words, bytes);
        writer->used += whole;
        writer->digest = tail_digest_add(writer->digest, record, whole);
        publish_tail(writer);
        return;
    }
    char *own = malloc(whole);
    if (own) {
        lay_out(own, head, words, bytes);
        append_records(writer, own, whole);
    } else {
        writer->failure = ENOMEM;
    }
    free(own);
}

/* Most loops wait in each step, so a wait ends a round of launches. */
void recording_add(struct recording_writer *writer, enum record_type type, const void *words,
                   size_t words_size, const void *bytes, size_t size)
{
    if (type == RECORD_LAUNCH) {
        uint64_t kernel = ((const struct record_launch *)words)->kernel;
        const struct buffer *changes = launch_to_changes(&writer->launches, kernel, bytes, size);
        if (changes) {
            type = RECORD_LAUNCH_CHANGES;
            bytes = changes->data;
            size = changes->size;
        } else if (!launch_remember(&writer->launches, kernel, bytes, size)) {
            writer->failure = ENOMEM;
        }
    } else if (type == RECORD_WAIT && writer->launches.round_has_launches) {
        launches_begin_round(&writer->launches);
        add_record(writer, RECORD_LAUNCH_ROUND, NULL, 0, NULL, 0);
    }
    add_record(writer, type, words, words_size, bytes, size);
}

static struct known_piece *set_of(const struct recording_writer *writer, struct recording_hash hash)
{
    return &writer->known[hash.high % KNOWN_SETS * KNOWN_WAYS];
}

static uint64_t find_piece(const struct recording_writer *writer, struct recording_hash hash)
{
    const struct known_piece *set = set_of(writer, hash);
    for (size_t i = 0; i < KNOWN_WAYS; i++) {
        if (set[i].hash.low == hash.low && set[i].hash.high == hash.high)
            return set[i].offset;
    }
    return 0;
}

static uint64_t store_piece(struct recording_writer *writer, struct recording_packer *packer,
                            const char *bytes, size_t size)
{
    struct recording_hash hash = recording_hash(bytes, size);
    pthread_mutex_lock(&writer->lock);
    uint64_t offset = find_piece(writer, hash);
    pthread_mutex_unlock(&writer->lock);
    if (offset)
        return offset;

    HOLD_SIGNALS;
    struct recording_chunk chunk = {.kind = CHUNK_DATA, .size = (uint32_t)size, .hash = hash.low};
    if (!pack(packer, chunk, bytes)) {
        writer->failure = ENOMEM;
        return 0;
    }
    pthread_mutex_lock(&writer->lock);
    offset = find_piece(writer, hash);
    if (!offset) {
        struct known_piece *set = set_of(writer, hash);
        offset = append(writer, packer);
        memmove(set + 1, set, (KNOWN_WAYS - 1) * sizeof *set);
        *set = (struct known_piece){hash, offset};
    }
    pthread_mutex_unlock(&writer->lock);
    return offset;
}

static void *store_pieces(void *context)
{
    struct piece_job *job = context;
    struct recording_packer *packer = &job->writer->packers[job->next_packer++];
    for (size_t i = 0; (i = job->next_piece++) * RECORDING_PIECE < job->size;) {
        size_t rest = job->size - i * RECORDING_PIECE;
        if (!job->writer->failure)
            job->offsets[i] = store_piece(job->writer, packer, job->data + i * RECORDING_PIECE,
                                          rest < RECORDING_PIECE ? rest : RECORDING_PIECE);
    }
    return NULL;
}

static size_t threads_for(size_t pieces)
{
    cpu_set_t allowed;
    size_t count = pieces / PIECES_PER_THREAD;
    if (count < 2 || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 1;
    count = count < (size_t)CPU_COUNT(&allowed) ? count : (size_t)CPU_COUNT(&allowed);
    return count < RECORDING_MAX_PACKERS ? count : RECORDING_MAX_PACKERS;
}

/* The helpers take none of the program's signals. The job lies on this thread's stack, so this
 * thread takes none either until they have ended. */
static void store_in_threads(struct piece_job *job, size_t helper_count)
{
    pthread_t helpers[RECORDING_MAX_PACKERS];
    size_t started = 0;
    HOLD_SIGNALS;
    while (started < helper_count
           && pthread_create(&helpers[started], NULL, store_pieces, job) == 0)
        started++;
    store_pieces(job);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}

const struct buffer *recording_store(struct recording_writer *writer, const void *data, size_t size)
{
    struct buffer *references = &writer->references;
    size_t pieces = (size + RECORDING_PIECE - 1) / RECORDING_PIECE;
    buffer_truncate(references, 0);
    if (size <= RECORDING_INLINE) {
        buffer_append(references, data, size);
    } else if (buffer_extend(references, pieces * sizeof(uint64_t))) {
        struct piece_job job = {writer, data, size, (uint64_t *)references->data, 0, 0};
        size_t threads = threads_for(pieces);
        if (threads > 1)
            store_in_threads(&job, threads - 1);
        else
            store_pieces(&job);
    }
    if (references->failed)
        writer->failure = ENOMEM;
    return references;
}

void recording_add_data(struct recording_writer *writer, enum record_type type, const void *words,
                        size_t words_size, const void *data, size_t size)
{
    const struct buffer *references = recording_store(writer, data, size);
    recording_add(writer, type, words, words_size, references->data, references->size);
}

/* The published state has the truth. A chunk is added with signals held, so never by half. */
void recording_recover(struct recording_writer *writer)
{
    writer->used = tail_size(writer->header->tail);
    writer->digest = tail_digest((const char *)(writer->header + 1), writer->used);
    writer->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    last_launches_forget(&writer->launches);
}

static bool add_stack_entry(struct stack_writer *stacks, const void *entry, size_t size)
{
    struct recording_writer *writer =
        (void *)((char *)stacks - offsetof(struct recording_writer, stacks));
    recording_add(writer, RECORD_STACK_ENTRY, NULL, 0, entry, size);
    return !writer->failure;
}

void recording_set_stack(struct recording_writer *writer, const struct stack *stack)
{
    if (stack == writer->stack)
        return;
    uint64_t number = stack_writer_find(&writer->stacks, stack);
    if (stack && number == 0) {
        HOLD_SIGNALS;
        writer->stacks.store = add_stack_entry;
        number = stack_writer_add(&writer->stacks, stack);
    }
    recording_add(writer, RECORD_STACK, &number, sizeof number, NULL, 0);
    writer->stack = stack;
}

bool recording_finish(struct recording_writer *writer)
{
    recording_add(writer, RECORD_END, NULL, 0, NULL, 0);
    if (!writer->failure)
        append_records(writer, writer->header + 1, writer->used);
    if (!writer->failure) {
        memset(writer->header + 1, 0, RECORDING_TAIL);
        writer->header->tail = RECORDING_FINISHED;
        if (!writer->live
            && !writer->sink(writer->context, writer->header, sizeof *writer->header, 0))
            writer->failure = errno;
    }
    for (size_t i = 0; i < RECORDING_MAX_PACKERS; i++) {
        ZSTD_freeCCtx(writer->packers[i].compressor);
        buffer_free(&writer->packers[i].chunk);
    }
    buffer_free(&writer->references);
    last_launches_free(&writer->launches);
    map_free(&writer->stacks.numbers);
    free(writer->known);
    if (!writer->live)
        free(writer->header);
    errno = writer->failure;
    return !writer->failure;
}
