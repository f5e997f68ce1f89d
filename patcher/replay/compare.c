#include "replay/compare.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* A type is guessed for this many bytes at a time. CUDA aligns each allocation to it. */
#define EXPONENTS 2048 /* that a double can have */
#define MASK_GAP 8
#define BLOCK ((size_t)256)

/* The rounding errors of an f64, in units of its last place. As f32 they are NaNs and small
 * integers, so they pass only where there are too many doubles to be, say, an index beside a float.
 */
#define LAST_PLACES 4096
#define FEWEST_DOUBLES 4

struct compared_data {
    const char *recorded, *replayed;
    size_t size;
    struct tolerance tolerance;
    unsigned measured; /* the types that have their `typical` */
    double typical[NUMBER_TYPE_COUNT];
};

bool tolerance_parse(struct tolerance *tolerance, const char *text, struct error *error)
{
    char *end = NULL;
    *tolerance = (struct tolerance){.relative = strtod(text, &end)};
    for (enum number_type type = 0; *end == ':' && type < NUMBER_INTEGER; type++) {
        if (text_is_word(end + 1, number_formats[type].name))
            *tolerance = (struct tolerance){tolerance->relative, true, type};
    }
    return (end != text && tolerance->relative >= 0 && isfinite(tolerance->relative)
            && (!*end || tolerance->typed))
        || error_set(error, "--tolerance %s: not a tolerance; write 1e-5, or 0.01:bf16", text);
}

/* `rest` may be too short for a whole number. */
static struct sample sample_of(enum number_type type, const char *bytes, size_t rest, bool typed)
{
    size_t size = number_formats[type].size;
    struct sample sample = {0};
    if (rest >= sizeof sample.bits)
        memcpy(&sample.bits, bytes, sizeof sample.bits);
    else
        memcpy(&sample.bits, bytes, rest);
    sample.bits &= UINT64_MAX >> (64 - 8 * size);
    sample.value = rest < size ? NAN : number_value(type, sample.bits, typed);
    return sample;
}

/* How many binary exponents are kept, from the lowest: those below any wide gap that has a
 * twentieth of the numbers under it. What lies above is a mask, such as -FLT_MAX or -1e9. */
static size_t unmasked(const size_t counts[EXPONENTS], size_t total)
{
    size_t below = 0;
    for (size_t i = 0, empty = 0; i < EXPONENTS; i++) {
        empty = counts[i] ? 0 : empty + 1;
        below += counts[i];
        if (empty == MASK_GAP && below > 1 && below > total / 20)
            return i;
    }
    return EXPONENTS;
}

/* The geometric mean, which one wild value does not spoil. A sum that comes out near 0 is as far
 * off as its neighbours are, so it is judged by their size. */
static double typical_size(struct compared_data *data, enum number_type type)
{
    if (data->measured & NUMBER_BIT(type))
        return data->typical[type];
    size_t counts[EXPONENTS] = {0};
    size_t total = 0;
    for (size_t at = 0; at < data->size; at += number_formats[type].size) {
        double value = sample_of(type, data->recorded + at, data->size - at, false).value;
        if (isnormal(value)) {
            counts[ilogb(value) + EXPONENTS / 2]++;
            total++;
        }
    }
    double sum = 0;
    double count = 0;
    for (size_t i = 0, end = unmasked(counts, total); i < end; i++) {
        sum += (double)counts[i] * ((double)i - EXPONENTS / 2.0);
        count += (double)counts[i];
    }
    data->measured |= NUMBER_BIT(type);
    return data->typical[type] = count > 0 ? exp2(sum / count) : 0;
}

/* Compares the bytes from `start` to `end` as one type. If they pass, the offset is `end`. */
static struct comparison compare_as(struct compared_data *data, enum number_type type, size_t start,
                                    size_t end)
{
    const struct tolerance *tolerance = &data->tolerance;
    size_t width = number_formats[type].size;
    struct comparison found = {.offset = start, .type = number_formats[type].name};
    while (found.offset < end) {
        if (data->recorded[found.offset] == data->replayed[found.offset]) {
            found.offset++;
            continue;
        }
        size_t at = found.offset / width * width;
        found.recorded = sample_of(type, data->recorded + at, data->size - at, tolerance->typed);
        found.replayed = sample_of(type, data->replayed + at, data->size - at, tolerance->typed);
        double gap = fabs(found.recorded.value - found.replayed.value);
        found.error =
            gap > 0 ? gap / fmax(fabs(found.recorded.value), typical_size(data, type)) : gap;
        if (tolerance->relative == 0 || !(found.error <= tolerance->relative))
            break;
        found.inexact = true;
        found.largest_error = fmax(found.largest_error, found.error);
        found.offset = at + width;
    }
    return found;
}

/* The last block takes in what is left over, which would be too little to judge by. */
static size_t block_size(const struct compared_data *data, size_t start)
{
    return data->size - start < 2 * BLOCK ? data->size - start : BLOCK;
}

static bool block_differs(const struct compared_data *data, size_t start)
{
    return memcmp(data->recorded + start, data->replayed + start, block_size(data, start)) != 0;
}

/* From blocks all over the data, and only those that differ: the others may be anything. */
static struct number_odds odds_of(const struct compared_data *data, const char *bytes)
{
    struct number_sample sample = {0};
    size_t differing = 0;
    for (size_t at = 0; at < data->size; at += block_size(data, at))
        differing += block_differs(data, at);
    size_t step = differing / (NUMBER_SAMPLE_WORDS * sizeof(uint64_t) / BLOCK) + 1;
    for (size_t at = 0, seen = 0; at < data->size; at += block_size(data, at)) {
        if (block_differs(data, at) && seen++ % step == 0)
            number_sample_add(&sample, bytes + at, block_size(data, at));
    }
    return number_odds(&sample, data->size);
}

static bool differs_in_last_places(const struct compared_data *data, size_t start, size_t end)
{
    for (size_t at = start; at < end; at += sizeof(double)) {
        uint64_t old = sample_of(NUMBER_F64, data->recorded + at, end - at, true).bits;
        uint64_t new = sample_of(NUMBER_F64, data->replayed + at, end - at, true).bits;
        if (new - old + LAST_PLACES > 2 * (uint64_t)LAST_PLACES)
            return false;
    }
    return true;
}

static bool every_other_half_is_zero(const char *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(float)) {
        if (sample_of(NUMBER_F16, bytes + at, size - at, true).bits)
            return false;
    }
    return true;
}

/* Zeros between narrow numbers make them look like wide ones, until a wrong kernel fills them in.
 * So a narrower type is also likely if it is the best for the replayed data. */
static struct number_guess guess_block(const struct compared_data *data,
                                       const struct number_odds odds[2], size_t start)
{
    size_t size = block_size(data, start);
    struct number_guess guess = number_guess(data->recorded + start, size, &odds[0], data->size);
    if (guess.best == NUMBER_F64 && size >= FEWEST_DOUBLES * sizeof(double)
        && differs_in_last_places(data, start, start + size)) {
        guess.likely &= ~NUMBER_BIT(NUMBER_F32);
        return guess;
    }
    if (!every_other_half_is_zero(data->recorded + start, size))
        return guess;
    enum number_type other = number_guess(data->replayed + start, size, &odds[1], data->size).best;
    if (other != NUMBER_INTEGER && number_formats[other].size < number_formats[guess.best].size)
        guess.likely |= NUMBER_BIT(other);
    return guess;
}

/* The failure as the best type, or else as any likely one; or else the pass as the best. */
static struct comparison compare_block(struct compared_data *data, struct number_guess guess,
                                       size_t start)
{
    size_t end = start + block_size(data, start);
    struct comparison best = compare_as(data, guess.best, start, end);
    for (enum number_type type = 0; best.offset == end && type < NUMBER_TYPE_COUNT; type++) {
        if (type == guess.best || !(guess.likely & NUMBER_BIT(type)))
            continue;
        struct comparison other = compare_as(data, type, start, end);
        if (other.offset < end)
            return other;
    }
    return best;
}

/* A wider or narrower type than the best would only hide the error. */
static const char *type_that_passes(struct compared_data data, struct number_guess guess)
{
    const char *name = NULL;
    data.tolerance.typed = true;
    for (enum number_type type = 0; type < NUMBER_INTEGER; type++) {
        if (guess.likely & NUMBER_BIT(type)
            && number_formats[type].size == number_formats[guess.best].size
            && (!name || type == guess.best)
            && compare_as(&data, type, 0, data.size).offset == data.size)
            name = number_formats[type].name;
    }
    return name;
}

static struct comparison compare_untyped(struct compared_data *data)
{
    struct number_odds odds[] = {odds_of(data, data->recorded), odds_of(data, data->replayed)};
    struct comparison all = {.offset = data->size};
    for (size_t at = 0; at < data->size; at += block_size(data, at)) {
        if (!block_differs(data, at))
            continue;
        struct number_guess guess = guess_block(data, odds, at);
        struct comparison found = compare_block(data, guess, at);
        if (found.offset < at + block_size(data, at)) {
            found.passes_as = data->tolerance.relative > 0 ? type_that_passes(*data, guess) : NULL;
            return found;
        }
        all.inexact = true;
        all.largest_error = fmax(all.largest_error, found.largest_error);
        all.assumed |= NUMBER_BIT(guess.best);
    }
    return all;
}

struct comparison compare_data(const struct tolerance *tolerance, const void *recorded,
                               const void *replayed, size_t size)
{
    struct compared_data data = {recorded, replayed, size, .tolerance = *tolerance};
    if (memcmp(recorded, replayed, size) == 0)
        return (struct comparison){.offset = size};
    return tolerance->typed ? compare_as(&data, tolerance->type, 0, size) : compare_untyped(&data);
}
