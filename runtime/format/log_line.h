/* What stands around a call in a line of the log. The exporter prints its text with this too. */
#ifndef CUPATCH_FORMAT_LOG_LINE_H
#define CUPATCH_FORMAT_LOG_LINE_H

#include <stdint.h>

#include "base/buffer.h"

/* Beyond this many bytes, nested lines no longer wait for their outermost call to return. */
#define LOG_MAX_GATHERED (1U << 20)

void log_line_begin(struct buffer *out, unsigned level);

/* `nanoseconds` is NULL for a call whose end was not seen, and `thread` 0 for the main one. */
void log_line_end(struct buffer *out, const uint64_t *nanoseconds, uint32_t thread);

#endif
