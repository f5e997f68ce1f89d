/* Numbers that belong together have similar exponents, while the bits of a fraction are random or
 * zero. So the type that data has is the one in which it takes the fewest bits to describe. */
#include "replay/number_types.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

/* These count bits of a description. */
#define MARGIN 4             /* a type that comes this near the best is likely too, */
#define MARGIN_PER_WORD 0.25 /* with this much more for each word */
#define WHOLE_WEIGHT 80      /* the most that the rest of a readback can say against a type */
#define RANDOM_BYTE 7.9      /* under 8, so that no type beats random data by luck */
#define NEW_RUN 6            /* marks where the exponent of smooth data changes */
#define ODD_VALUE 6          /* marks an integer, an infinity or a NaN among ordinary numbers */

/* In an f32. Data whose mean exponent is beyond the first is taken for integers. */
#define LARGEST_MEAN_EXPONENT 64
#define PLAUSIBLE_EXPONENT 40

const struct number_format number_formats[] = {
    [NUMBER_F32] = {"f32", 4, 23, 8},         [NUMBER_F64] = {"f64", 8, 52, 11},
    [NUMBER_F16] = {"f16", 2, 10, 5},         [NUMBER_BF16] = {"bf16", 2, 7, 8},
    [NUMBER_INTEGER] = {"integers", 4, 0, 0},
};

/* What speaks against each type before any data is seen. A few bytes are seldom 16-bit numbers,
 * while one f64 often looks like two f32. */
static const double handicaps[NUMBER_TYPE_COUNT] = {
    [NUMBER_F64] = -8, [NUMBER_F16] = 12, [NUMBER_BF16] = 12, [NUMBER_INTEGER] = 14};

struct number_parts {
    bool negative, normal;
    int exponent;
    uint64_t fraction;
};

static struct number_parts parts_of(const struct number_format *format, uint64_t bits)
{
    int all_ones = (1 << format->exponent_bits) - 1;
    int field = (int)(bits >> format->fraction_bits) & all_ones;
    return (struct number_parts){bits >> (format->exponent_bits + format->fraction_bits),
                                 field != 0 && field != all_ones, field - all_ones / 2,
                                 bits & (((uint64_t)1 << format->fraction_bits) - 1)};
}

double number_value(enum number_type type, uint64_t bits, bool typed)
{
    if (type == NUMBER_INTEGER)
        return NAN;
    const struct number_format *format = &number_formats[type];
    struct number_parts parts = parts_of(format, bits);
    if (!parts.normal && (parts.exponent > 0 || (parts.fraction != 0 && !typed)))
        return NAN;
    double size = 0;
    uint64_t widened = (uint64_t)(parts.exponent + DBL_MAX_EXP - 1) << (DBL_MANT_DIG - 1)
                     | parts.fraction << (DBL_MANT_DIG - 1 - format->fraction_bits);
    if (parts.normal)
        memcpy(&size, &widened, sizeof size);
    else
        size = ldexp((double)parts.fraction, parts.exponent + 1 - (int)format->fraction_bits);
    return parts.negative ? -size : size;
}

void number_sample_add(struct number_sample *sample, const char *bytes, size_t size)
{
    for (size_t at = 0; at < size && sample->count < NUMBER_SAMPLE_WORDS; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, size - at < sizeof word ? size - at : sizeof word);
        size_t slot = (word * UINT64_C(0x9e3779b97f4a7c15) >> 54) % COUNT_OF(sample->places);
        while (sample->places[slot] && sample->words[sample->places[slot] - 1] != word)
            slot = (slot + 1) % COUNT_OF(sample->places);
        if (word && !sample->places[slot]) {
            sample->words[sample->count++] = word;
            sample->places[slot] = (uint16_t)sample->count;
        }
    }
}

static int bit_length(uint64_t bits)
{
    return bits ? 64 - __builtin_clzll(bits) : 0;
}

/* Exponents, or bytes. */
struct small_numbers {
    size_t count;
    int16_t items[NUMBER_SAMPLE_WORDS * sizeof(uint64_t)];
};

/* The bits for their distances from their mean: the entropy of a Laplace distribution. */
static double spread_cost(const struct small_numbers *numbers, double *mean)
{
    long sum = 0;
    long distance = 0;
    long count = (long)numbers->count;
    for (long i = 0; i < count; i++)
        sum += numbers->items[i];
    for (long i = 0; i < count; i++)
        distance += labs(numbers->items[i] * count - sum);
    *mean = count ? (double)sum / (double)count : 0;
    return count ? (double)count * log2(1 + 2 * M_E * (double)distance / (double)(count * count))
                 : 0;
}

/* The bits that say which `part` of `all` values are of some kind. */
static double choice_cost(size_t part, size_t all)
{
    double share = (double)part / (double)all;
    return part == 0 || part == all
             ? 0
             : -(double)all * (share * log2(share) + (1 - share) * log2(1 - share));
}

/* Start from {0}. */
struct fraction_bits {
    size_t count;
    uint64_t ones, zeros; /* the bits that have been seen as each */
};

static void fractions_add(struct fraction_bits *bits, uint64_t fraction)
{
    *bits = (struct fraction_bits){bits->count + 1, bits->ones | fraction, bits->zeros | ~fraction};
}

/* Bits that all fractions share are paid for once, and zeros at their end not at all. The start of
 * a long f64 is never shared, or any f32 beside a constant would pass for one. */
static double fractions_cost(enum number_type type, struct fraction_bits bits)
{
    int width = (int)number_formats[type].fraction_bits;
    uint64_t varying = bits.ones & bits.zeros;
    int top = type == NUMBER_F64 && (uint32_t)bits.ones ? width : bit_length(varying);
    int each = varying ? top - __builtin_ctzll(varying) : 0;
    return bits.ones ? width - __builtin_ctzll(bits.ones) + each * (double)(bits.count - 1) : 0;
}

/* `size` bytes of the sample are data. Small integers alone have no exponent. */
static double real_cost(enum number_type type, const struct number_sample *sample, size_t size,
                        double *mean_exponent)
{
    const struct number_format *format = &number_formats[type];
    uint64_t mask = UINT64_MAX >> (64 - 8 * format->size);
    struct small_numbers exponents;
    struct fraction_bits fractions = {0};
    struct fraction_bits run = {0}; /* of numbers with one exponent, which may share more */
    double runs_cost = 0;
    size_t negatives = 0;
    size_t all = 0;
    size_t odd = 0;
    double cost = 0;
    exponents.count = 0;
    for (size_t at = 0; at < size; at += format->size, all++) {
        uint64_t bits = sample->words[at / sizeof bits] >> at % sizeof bits * 8 & mask;
        struct number_parts parts = parts_of(format, bits);
        if (parts.normal) {
            if (run.count > 0 && exponents.items[exponents.count - 1] != parts.exponent) {
                runs_cost += fractions_cost(type, run) + NEW_RUN;
                run = (struct fraction_bits){0};
            }
            exponents.items[exponents.count++] = (int16_t)parts.exponent;
            fractions_add(&fractions, parts.fraction);
            fractions_add(&run, parts.fraction);
            negatives += parts.negative;
        } else if (bits) {
            odd++;
            int length = format->size == 2 ? 16 : bit_length(parts.negative ? ~bits & mask : bits);
            cost += parts.fraction ? length : 0;
        }
    }
    if (exponents.count == 0 && cost > 0) {
        *mean_exponent = -INFINITY;
        return cost + (double)odd;
    }
    cost += ODD_VALUE * (double)odd;
    cost += spread_cost(&exponents, mean_exponent) + 2 * log2(2 + fabs(*mean_exponent));
    return cost + choice_cost(exponents.count, all) + choice_cost(negatives, exponents.count)
         + fmin(fractions_cost(type, fractions), runs_cost + fractions_cost(type, run));
}

/* Bytes that are near each other, as in an image; or else random, as hashes are. */
static double bytes_cost(const struct number_sample *sample, size_t size)
{
    struct small_numbers bytes;
    double mean = 0;
    bytes.count = size;
    for (size_t i = 0; i < size; i++)
        bytes.items[i] = (uint8_t)(sample->words[i / sizeof(uint64_t)] >> i % sizeof(uint64_t) * 8);
    return fmin(8 + spread_cost(&bytes, &mean), RANDOM_BYTE * (double)size);
}

/* Smooth 16-bit data has so few distinct words that they say little else. */
static bool halves_are_alike(const struct number_sample *sample)
{
    size_t alike = 0;
    for (size_t i = 0; i < sample->count; i++) {
        uint16_t low = (uint16_t)sample->words[i];
        alike += low > 2 && abs(low - (uint16_t)(sample->words[i] >> 16)) <= 2;
    }
    return 2 * alike > sample->count;
}

/* Their low halves may well look like f32. */
static bool are_addresses(const struct number_sample *sample)
{
    for (size_t i = 0; i < sample->count; i++) {
        if (sample->words[i] >> 48 || !(sample->words[i] >> 46))
            return false;
    }
    return sample->count > 0;
}

static struct number_odds above_best(struct number_odds odds)
{
    double least = INFINITY;
    for (size_t i = 0; i < NUMBER_TYPE_COUNT; i++)
        least = fmin(least, odds.excess[i]);
    for (size_t i = 0; i < NUMBER_TYPE_COUNT; i++)
        odds.excess[i] -= least;
    return odds;
}

/* Without the handicaps. Large integers are as cheap as the floats that they look like, and only
 * their absurd exponents give them away. */
static struct number_odds costs_of(const struct number_sample *sample, size_t whole_size)
{
    size_t size = sample->count * sizeof(uint64_t);
    size = size < whole_size ? size : whole_size;
    struct number_odds costs = {.excess[NUMBER_INTEGER] = bytes_cost(sample, size)};
    double *integer = &costs.excess[NUMBER_INTEGER];
    for (enum number_type type = 0; type < NUMBER_INTEGER; type++) {
        double mean = 0;
        double cost = real_cost(type, sample, size, &mean);
        bool fits = type != NUMBER_F64 || whole_size % sizeof(double) == 0;
        bool absurd = fabs(mean) > LARGEST_MEAN_EXPONENT * (type == NUMBER_F64 ? 8 : 1);
        if (absurd && fits && number_formats[type].size > 2 && !(type == NUMBER_F64 && isinf(mean)))
            *integer = fmin(*integer, cost - handicaps[NUMBER_INTEGER]);
        costs.excess[type] = fits && !absurd ? cost : INFINITY;
    }
    return costs;
}

struct number_odds number_odds(const struct number_sample *sample, size_t whole_size)
{
    return above_best(costs_of(sample, whole_size));
}

/* The low half of an f64 has any exponent at all when it is read as f32. */
static bool low_halves_are_f32(const struct number_sample *sample)
{
    size_t plausible = 0;
    size_t wild = 0;
    for (size_t i = 0; i < sample->count; i++) {
        uint32_t low = (uint32_t)sample->words[i];
        bool near = abs(parts_of(&number_formats[NUMBER_F32], low).exponent) <= PLAUSIBLE_EXPONENT;
        plausible += near;
        wild += low && !near;
    }
    return plausible >= 4 * wild;
}

struct number_guess number_guess(const char *block, size_t size, const struct number_odds *whole,
                                 size_t whole_size)
{
    struct number_sample sample = {0};
    number_sample_add(&sample, block, size);
    struct number_odds odds = costs_of(&sample, whole_size);
    for (size_t i = 0; i < NUMBER_TYPE_COUNT; i++)
        odds.excess[i] +=
            handicaps[i] + (size < whole_size ? fmin(whole->excess[i], WHOLE_WEIGHT) : 0);
    odds = above_best(odds);

    struct number_guess guess = {0};
    for (enum number_type type = NUMBER_TYPE_COUNT; type-- > 0;) {
        if (odds.excess[type] == 0)
            guess.best = type;
        if (odds.excess[type] <= MARGIN + MARGIN_PER_WORD * (double)sample.count)
            guess.likely |= NUMBER_BIT(type);
    }
    if (guess.best == NUMBER_F64 && whole->excess[NUMBER_F32] < INFINITY
        && low_halves_are_f32(&sample))
        guess.likely |= NUMBER_BIT(NUMBER_F32);
    if (are_addresses(&sample))
        guess.likely |= NUMBER_BIT(NUMBER_INTEGER);
    /* The two 16-bit types take about as many bits for each other's data. */
    bool narrow = number_formats[guess.best].size == 2 || halves_are_alike(&sample);
    for (enum number_type type = NUMBER_F16; type <= NUMBER_BF16; type++) {
        if (narrow && odds.excess[type] < INFINITY)
            guess.likely |= NUMBER_BIT(type);
    }
    return guess;
}
