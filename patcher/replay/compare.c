#include "replay/compare.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define PLAUSIBLE_EXPONENT 40

struct real_format {
    const char *name;
    size_t size;
    unsigned fraction_bits, exponent_bits;
};

static const struct real_format formats[] = {
    {"f32", 4, 23, 8}, {"f64", 8, 52, 11}, {"f16", 2, 10, 5}, {"bf16", 2, 7, 8}};

bool tolerance_parse(struct tolerance *tolerance, const char *text, struct error *error)
{
    char *end = NULL;
    *tolerance = (struct tolerance){.relative = strtod(text, &end)};
    for (size_t i = 0; *end == ':' && i < COUNT_OF(formats); i++) {
        if (text_is_word(end + 1, formats[i].name))
            tolerance->format = &formats[i];
    }
    return (end != text && tolerance->relative >= 0 && isfinite(tolerance->relative)
            && (!*end || tolerance->format))
        || error_set(error, "--tolerance %s: not a tolerance; write 1e-5, or 0.01:bf16", text);
}

/* Small integers look like subnormal numbers, so without a type those must match exactly. */
static double value_of(const struct real_format *format, const char *bytes, bool typed)
{
    uint64_t bits = 0;
    memcpy(&bits, bytes, format->size);
    uint64_t one = (uint64_t)1 << format->fraction_bits;
    int all_ones = (1 << format->exponent_bits) - 1;
    int exponent = (int)(bits >> format->fraction_bits) & all_ones;
    if (exponent == all_ones || (exponent == 0 && bits % one != 0 && !typed))
        return NAN;
    double size = ldexp((double)(bits % one + (exponent ? one : 0)),
                        (exponent ? exponent : 1) - all_ones / 2 - (int)format->fraction_bits);
    return bits >> (8 * format->size - 1) ? -size : size;
}

/* The geometric mean, which one wild value does not spoil. A sum that comes out near 0 is as far
 * off as its neighbours are, so it is judged by their size. */
static double typical_size(const struct real_format *format, const char *bytes, size_t size)
{
    double sum = 0;
    double count = 0;
    for (size_t at = 0; at + format->size <= size; at += format->size) {
        double value = value_of(format, bytes + at, false);
        sum += isnormal(value) ? ilogb(value) : 0;
        count += isnormal(value) != 0;
    }
    return count > 0 ? exp2(sum / count) : 0;
}

/* Read as f32, the low half of a double has any exponent at all. */
static const struct real_format *guess(const char *bytes, size_t size)
{
    size_t wild = 0;
    for (size_t at = 0; size % sizeof(double) == 0 && at < size; at += sizeof(double)) {
        double value = value_of(formats, bytes + at, false);
        wild += value != 0 && (isnan(value) || abs(ilogb(value)) > PLAUSIBLE_EXPONENT);
    }
    return &formats[wild > size / sizeof(double) / 3];
}

/* `rest` may be too short for a whole number. */
static struct sample sample_of(const struct real_format *format, const char *bytes, size_t rest,
                               bool typed)
{
    struct sample sample = {.value = rest < format->size ? NAN : value_of(format, bytes, typed)};
    memcpy(&sample.bits, bytes, rest < format->size ? rest : format->size);
    return sample;
}

struct comparison compare_data(const struct tolerance *tolerance, const void *recorded,
                               const void *replayed, size_t size)
{
    const char *old = recorded;
    const char *new = replayed;
    struct comparison found = {.offset = size};
    if (memcmp(old, new, size) == 0)
        return found;

    const struct real_format *format = tolerance->format ? tolerance->format : guess(old, size);
    double typical = typical_size(format, old, size);
    found.type = format->name;
    for (found.offset = 0; found.offset < size; found.offset++) {
        if (old[found.offset] == new[found.offset])
            continue;
        size_t start = found.offset / format->size * format->size;
        found.recorded = sample_of(format, old + start, size - start, tolerance->format != NULL);
        found.replayed = sample_of(format, new + start, size - start, tolerance->format != NULL);
        double gap = fabs(found.recorded.value - found.replayed.value);
        found.error = gap == 0 ? 0 : gap / fmax(fabs(found.recorded.value), typical);
        if (tolerance->relative == 0 || !(found.error <= tolerance->relative))
            break;
        found.inexact = true;
        found.largest_error = fmax(found.largest_error, found.error);
    }
    return found;
}
