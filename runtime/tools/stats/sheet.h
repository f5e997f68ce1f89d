/*
 * The running totals, as a text that is right at every moment. Each number has a cell of fixed
 * width, and the text is mapped from the stats' file. So the file has the totals however the
 * process ends, though no code may run then. For a stream, the text is in memory.
 */
#ifndef CUPATCH_TOOLS_STATS_SHEET_H
#define CUPATCH_TOOLS_STATS_SHEET_H

#include "tools/output/output.h"

enum section {
    SECTION_CALLS,   /* count, errors, total_ns */
    SECTION_KERNELS, /* launches, errors */
    SECTION_MEMORY,  /* peak_bytes, unfreed_allocations, unfreed_bytes */
    SECTION_COPIES,  /* count, bytes */
    SECTION_COUNT,
};

#define TALLY_COLUMNS 3

struct cell {
    _Atomic uint64_t value;
    char *_Atomic digits; /* NULL while there is no text */
    size_t offset;        /* of the digits, with the lock */
};

struct tally {
    struct cell cells[TALLY_COLUMNS];
    const char *name;
    bool unknown;
};

struct tallies ARRAY(struct tally *);

/* These take no lock. The second is quicker, since it lets the text lag by up to 0.2%. */
void cell_add(struct cell *cell, uint64_t amount);
void cell_add_roughly(struct cell *cell, uint64_t amount);

/* For a cell that changes only with the lock. */
void cell_set(struct cell *cell, uint64_t value);

void sheet_init(struct output *given, bool json);

/* Begins the text, if the output has been claimed and that has not been done. */
void sheet_open(void);

/* The tally of that name, made if new; NULL without memory. `key`, which is not 0, stands for the
 * name from then on, and finds the tally without a lock. */
struct tally *sheet_tally(enum section id, uintptr_t key, const char *name, bool unknown);

/* With the lock. */
const struct tallies *sheet_tallies(enum section id);

/* Writes a stream's text, unless it has written the same before. Safe in a signal handler. */
void sheet_print(void);

/* Ends the running text, and writes this one in its place. */
void sheet_replace(const struct buffer *text);

void sheet_after_fork(void);

/* sheet_text.c: the wording. Rows follow their section's opening, and blanks may follow them. */

#define CELL_WIDTH 16

typedef uint64_t cell_text __attribute__((vector_size(CELL_WIDTH), aligned(1), may_alias));

/* These two begin the final totals too. */
void stats_print_heading(struct buffer *out);
void stats_open_json(struct json *json);

void sheet_text_begin(struct buffer *out, bool as_json);
void sheet_text_open_section(struct buffer *out, bool as_json, enum section section);

/* Sets each cell's `offset`, from the start of `out`. */
void sheet_text_row(struct buffer *out, bool as_json, enum section section, struct tally *tally,
                    bool first);
void sheet_text_end(struct buffer *out, bool as_json);
cell_text sheet_text_digits(uint64_t value);

#endif
