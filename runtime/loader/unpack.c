/* liblz4's decoder comes in one piece with its encoder, 54 KB that every file would carry. */
#include "loader/internal.h"

#define MIN_MATCH 4
#define MORE 15 /* in either half of a token: further bytes add to this length */
#define STEP 16

static size_t read_length(const uint8_t **in, const uint8_t *end, size_t length)
{
    if (__builtin_expect(length != MORE, true))
        return length;
    for (unsigned byte = UINT8_MAX; byte == UINT8_MAX && *in < end;)
        length += byte = *(*in)++;
    return length;
}

/* Copies whole steps, so up to a step too much. The two must lie a step apart. */
static void copy_steps(uint8_t *to, const uint8_t *from, size_t size)
{
    size_t at = 0;
    do
        __builtin_memcpy(to + at, from + at, STEP);
    while ((at += STEP) < size);
}

static void copy_bytes(uint8_t *to, const uint8_t *from, size_t size)
{
    for (size_t at = 0; at < size; at++)
        to[at] = from[at];
}

/* A match that is longer than its distance repeats itself, so an earlier repeat serves as well. */
static void copy_match(uint8_t *to, size_t distance, size_t size)
{
    if (__builtin_expect(distance >= STEP && size <= UNPACK_SLACK, true)) {
        __builtin_memcpy(to, to - distance, STEP);
        __builtin_memcpy(to + STEP, to + STEP - distance, STEP);
        return;
    }
    size_t done = 0;
    if (distance < STEP) {
        done = size < STEP ? size : STEP;
        copy_bytes(to, to - distance, done);
        for (size_t period = distance; distance < STEP;)
            distance += period;
    }
    if (done < size)
        copy_steps(to + done, to + done - distance, size - done);
}

bool unpack_block(const uint8_t *in, size_t packed, uint8_t *out, size_t size, size_t history)
{
    const uint8_t *end = in + packed;
    size_t done = 0;
    while (in < end) {
        unsigned token = *in++;
        size_t literals = read_length(&in, end, token >> 4);
        size_t left = (size_t)(end - in);
        if (literals > left || literals > size - done)
            return false;
        if (left - literals >= STEP)
            copy_steps(out + done, in, literals);
        else
            copy_bytes(out + done, in, literals);
        in += literals;
        done += literals;
        if (end - in < 2)
            break;

        size_t distance = in[0] | (size_t)in[1] << 8;
        in += 2;
        size_t match = read_length(&in, end, token & MORE) + MIN_MATCH;
        if (distance - 1 >= history + done || match > size - done)
            return false;
        copy_match(out + done, distance, match);
        done += match;
    }
    return in == end && done == size;
}
