/* Writes JSON into a buffer. `key` is NULL for an array's elements and for the outermost value. */
#ifndef CUPATCH_BASE_JSON_H
#define CUPATCH_BASE_JSON_H

#include <stdint.h>

#include "base/buffer.h"

/* Start from {.out = &buffer}. The two outer levels get a line for each member. */
struct json {
    struct buffer *out;
    int depth;
    bool after_value;
};

void json_open_object(struct json *json, const char *key);
void json_close_object(struct json *json);
void json_open_array(struct json *json, const char *key);
void json_close_array(struct json *json);

/* NULL gives null. */
void json_string(struct json *json, const char *key, const char *value);
void json_uint(struct json *json, const char *key, uint64_t value);
void json_int(struct json *json, const char *key, int64_t value);

/* Not finite gives null. It depends on the locale, so it is not for the hooks library. */
void json_real(struct json *json, const char *key, double value);

void json_bool(struct json *json, const char *key, bool value);

/* Appends a JSON string. A byte that is not UTF-8 becomes the character of that number. */
void json_quote(struct buffer *out, const char *text);

#endif
