/* The parts of the trace reader. Each uses only those before it, but for the last two. */
#ifndef CUPATCH_FORMAT_TRACE_INTERNAL_H
#define CUPATCH_FORMAT_TRACE_INTERNAL_H

#include "format/stack_entries.h"
#include "format/trace/layout.h"
#include "format/trace/reader.h"

/* file.c: where a trace's blocks lie, and in which order they are read. */

#define TRACE_DAMAGED "the trace is damaged"

struct trace_place {
    uint64_t offset;
    uint64_t sequence;
};

struct trace_places ARRAY(struct trace_place);

/* The blocks of records that one thread after another wrote, without a gap. */
struct trace_block_list {
    uint64_t mapped_at;
    struct trace_places places;
    struct buffer newest; /* the block at `mapped_at`, as it was when the file was opened */
    uint64_t calls_before;
};

struct trace_file {
    int fd;
    struct trace_header header;
    uint64_t size; /* when it was opened */
    bool truncated;
    bool interrupted; /* a signal handler came in the middle of its writer's work */
    bool in_use;      /* its writer still runs, and may overwrite old blocks */
    struct ARRAY(struct trace_block_list) lists;
    struct trace_places definitions;
    struct trace_places tallies;
};

/* Start from {0}, and close it whether this works or not. */
bool trace_file_open(struct trace_file *file, const char *path, struct error *error);
void trace_file_close(struct trace_file *file);

/* Reads and checks a block, or gives NULL. Its `used` is cut to what the file still has of it. */
const struct trace_block *trace_file_load(const struct trace_file *file, struct trace_place place,
                                          struct buffer *into, struct error *error);

/* Sets the error, and gives false. */
bool trace_damaged_at(uint64_t offset, struct error *error);

static inline uint64_t trace_nanoseconds(const struct trace_file *file, uint64_t ticks)
{
    return trace_ticks_to_ns(file->header.tick, ticks);
}

/* names.c: the texts, types and functions that a trace defines, rebuilt for its reader. */

struct trace_function {
    struct cupatch_function described;
    size_t argument_bytes;
    bool has_stack;
};

/* Each array is by number, and has NULL for number 0. Start from {0}. */
struct trace_names {
    struct ARRAY(const char *) texts;
    struct ARRAY(struct cupatch_type *) types;
    struct ARRAY(struct trace_function *) functions;
    struct stack_reader stacks;
    struct ARRAY(struct memory_error) errors;
    uint64_t placed[PLACEMENTS];
    bool has_placements;
    struct map interned;
    struct map demangled; /* by interned text */
};

bool trace_names_read(struct trace_names *names, struct trace_file *file, struct error *error);
void trace_names_free(struct trace_names *names);

/* Sets `*entry` from one of those arrays. False if there is no such number. */
#define trace_named(array, number, entry)                                                          \
    ((number) < (array)->count && (*(entry) = (array)->items[number], true))

/* The demangled form of one of the texts; NULL for NULL. */
const char *trace_demangled(struct trace_names *names, const char *text);

/* sums.c: a trace's totals, from its records or, where some were dropped, from its tallies. */

/* For each kind, a tally for every key that the trace could hold. */
struct trace_sums {
    struct trace_tally *tallies[TRACE_TALLY_KINDS];
    size_t counts[TRACE_TALLY_KINDS];
};

/* Start from {0}. False when out of memory. */
bool trace_sums_init(struct trace_sums *sums, const struct trace_names *names);
void trace_sums_free(struct trace_sums *sums);

/* Keeps the later of two states. */
static inline void trace_sums_keep(struct trace_tally *tally, struct trace_memory_state state)
{
    if (state.serial > tally->memory.serial)
        tally->memory = state;
}

/* Takes the counts of the calls that have no records from the file's tallies. */
bool trace_sums_load_counts(struct trace_sums *sums, const struct trace_file *file,
                            struct error *error);

/* Replaces all other sums with those of the file's tallies. */
bool trace_sums_load(struct trace_sums *sums, const struct trace_file *file, struct error *error);

void trace_sums_add_to(const struct trace_sums *sums, const struct trace_file *file,
                       const struct trace_names *names, struct summary *summary);

/* cursor.c: turns the records of one block list into events, and adds them to the totals. */

/* What the cursors of one trace share. */
struct trace_reader {
    struct trace_file file;
    struct trace_names names;
    struct trace_sums sums;
    uint32_t kinds; /* a bit for each kind of record that is read */
    uint64_t blocks_read;
    bool failed;
    struct error error;
};

struct trace_position {
    const unsigned char *at;
    const unsigned char *end;
    size_t next_block;
    struct buffer scratch;
};

/* Set `reader` and `blocks`, and leave the rest zero. */
struct trace_cursor {
    struct trace_reader *reader;
    const struct trace_block_list *blocks;
    struct trace_position position;
    struct trace_position ahead; /* looks for the end of a call */
    uint64_t base;
    uint64_t last_end;         /* of the last call, in ticks; 0 if it is in progress */
    const struct stack *stack; /* of the last stack record */
    struct buffer thread_name;
    struct cupatch_launch launch;
    struct trace_event event;
};

/* Fills in `event`. False at the end of the block list, or when the reader has failed. */
bool trace_cursor_advance(struct trace_cursor *cursor);

void trace_cursor_free(struct trace_cursor *cursor);

enum decoding {
    DECODED,
    SKIPPED,
    UNREADABLE,
};

/* A member that was added to the end of a record is 0 where the record is too short for it. */
#define LATER_MEMBER(record, member)                                                               \
    ((record)->head.size >= offsetof(__typeof__(*(record)), member) + sizeof(record)->member       \
         ? (record)->member                                                                        \
         : 0)

/* memory.c: the records of device memory, for cursor.c, and the totals that they add up to. */

enum decoding trace_decode_memory(struct trace_cursor *cursor, const struct trace_record *head);
enum decoding trace_decode_pool(struct trace_cursor *cursor, const struct trace_record *head);
enum decoding trace_decode_block(struct trace_cursor *cursor, const struct trace_record *head);

/* With the copies, and where the trace has stacks, the leaks. False when out of memory. */
bool trace_memory_add_to(const struct trace_sums *sums, const struct trace_file *file,
                         const struct trace_names *names, struct memory_totals *to);

#endif
