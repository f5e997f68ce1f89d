/*
 * The tables as tools/generate.py writes them. They refer to each other by index, so they need no
 * relocation and their pages stay clean. Private to this folder.
 */
#ifndef CUPATCH_API_PACKED_H
#define CUPATCH_API_PACKED_H

#include "api/meaning.h"
#include "generated/counts.h"

/* Names and symbols are offsets into packed_text. Type 0 stands for none. */

struct packed_member {
    int64_t value;
    uint32_t name;
    uint16_t type;
    uint8_t direction;
    int8_t length;
};

struct packed_type {
    uint32_t name;
    uint32_t size;
    uint16_t members;
    uint16_t count;
    uint16_t target;
    uint8_t kind;
};

/* One symbol in a span of releases. It has no result where no header declares it. */
struct packed_row {
    uint32_t symbol;
    uint32_t name;
    uint16_t parameters;
    uint16_t result;
    uint16_t signature;
    uint16_t first_version;
    uint16_t last_version;
    uint8_t parameter_count;
    uint8_t api;
    uint8_t flags;
    uint8_t meaning;
    uint32_t traits;
};

/* What cuGetProcAddress gives for `name` from `version` on. */
struct packed_answer {
    uint32_t name;
    uint16_t version;
    uint16_t row;
};

extern const char packed_text[];
extern const struct packed_member packed_members[PACKED_MEMBER_COUNT];
extern const struct packed_type packed_types[PACKED_TYPE_COUNT];
extern const struct packed_row packed_rows[PACKED_ROW_COUNT]; /* by symbol, then by version */
extern const uint16_t packed_symbols[PACKED_SYMBOL_COUNT];    /* each symbol's first row */
extern const struct packed_answer packed_answers[PACKED_ANSWER_COUNT]; /* by name, then version */
extern const uint16_t packed_error_types[];                            /* by enum cupatch_api */

/* The public descriptions, made on first use. */
const struct cupatch_function *unpack_row(size_t index);
const struct cupatch_type *unpack_type(size_t index);

#endif
