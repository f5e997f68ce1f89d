/* Seeded properties of --tolerance where no type is given. */
#include <math.h>
#include <string.h>

#include "base/buffer.h"
#include "replay/compare.h"
#include "unit.h"

#define ROUNDS 300
#define MOST 2048
#define TOLERANCE 0.01

static const struct tolerance untyped = {.relative = TOLERANCE};
static uint64_t seed;
static char recorded[MOST * sizeof(double)], replayed[sizeof recorded];
static double values[MOST];

static uint64_t next(void)
{
    uint64_t mixed = seed += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ mixed >> 31;
}

static double uniform(void)
{
    return ldexp((double)(next() >> 11), -53);
}

static double bell(void)
{
    return 2 * (uniform() + uniform() + uniform() - 1.5);
}

enum shape {
    BELL,
    POSITIVE,
    COUNTING,
    OFFSET,
    SMOOTH,
    RECTIFIED,
    CONSTANT,
    SHAPE_COUNT
};

static void make_values(enum shape shape, size_t count, int largest_exponent)
{
    double scale = exp2(largest_exponent * (2 * uniform() - 1));
    double start = (double)(1 + next() % 2000);
    double cents = (double)(next() % 100) / 100;
    for (size_t i = 0; i < count; i++) {
        double x = (double)i;
        double all[] = {scale * bell(),
                        scale * uniform(),
                        start + x,
                        start + cents + x,
                        scale * (2 + sin(x / 99)),
                        scale * fmax(0, bell()),
                        scale};
        values[i] = all[shape];
    }
}

/* Cuts the fraction short. What is too small for the type becomes 0. */
static void put(char *to, enum number_type type, size_t index, double value)
{
    const struct number_format *format = &number_formats[type];
    int exponent = value == 0 ? 0 : ilogb(value) + (1 << (format->exponent_bits - 1)) - 1;
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits = bits >> 63 << (8 * format->size - 1) | (uint64_t)exponent << format->fraction_bits
         | bits << 12 >> (64 - format->fraction_bits);
    bits = exponent > 0 ? bits : 0;
    memcpy(to + index * format->size, &bits, format->size);
}

static size_t put_all(enum number_type type, size_t count)
{
    for (size_t i = 0; i < count; i++)
        put(recorded, type, i, values[i]);
    memcpy(replayed, recorded, sizeof recorded);
    return count * number_formats[type].size;
}

static bool passes(const struct tolerance *tolerance, size_t size)
{
    return compare_data(tolerance, recorded, replayed, size).offset == size;
}

/* One number, every other one or all of them are off by 3% to 50%. */
static void what_fails_as_its_own_type_fails_with_none(void **state)
{
    (void)state;
    size_t wrong = 0;
    for (seed = 0; wrong < 4 * SHAPE_COUNT * (size_t)ROUNDS;) {
        enum number_type type = next() % NUMBER_INTEGER;
        enum shape shape = next() % SHAPE_COUNT;
        size_t least = number_formats[type].size == 2 ? 64 : 1;
        size_t count = least + next() % (next() % 2 ? 8 : MOST - least);
        size_t steps[] = {1, 2, count};
        size_t step = steps[next() % COUNT_OF(steps)];
        double factor = 1.03 + 0.47 * uniform() * uniform();
        make_values(shape, count, type == NUMBER_F16 ? 6 : 20);
        size_t size = put_all(type, count);
        for (size_t i = next() % step; i < count; i += step)
            put(replayed, type, i, values[i] * factor);
        if (passes(&(struct tolerance){TOLERANCE, true, type}, size))
            continue;
        wrong++;
        if (passes(&untyped, size))
            fail_msg("%zu %s of shape %d pass", count, number_formats[type].name, shape);
    }
}

static void f32_with_small_errors_passes_and_is_named(void **state)
{
    (void)state;
    seed = 1;
    for (size_t round = 0; round < SHAPE_COUNT * (size_t)ROUNDS; round++) {
        enum shape shape = round % SHAPE_COUNT;
        size_t count = round % 5 ? 32 + next() % (MOST - 32) : 1;
        double error = TOLERANCE * 0.9 * pow(1e-4, uniform());
        make_values(shape, count, 20);
        size_t size = put_all(NUMBER_F32, count);
        for (size_t i = 0; i < count; i++)
            put(replayed, NUMBER_F32, i, values[i] * (1 + error * (2 * uniform() - 1)));
        struct comparison found = compare_data(&untyped, recorded, replayed, size);
        if (found.offset < size || found.assumed != (found.inexact ? NUMBER_BIT(NUMBER_F32) : 0))
            fail_msg("%zu f32 of shape %d are taken for another type", count, shape);
    }
}

static void other_types_with_small_errors_pass_or_the_type_to_give_is_named(void **state)
{
    (void)state;
    seed = 2;
    for (size_t round = 0; round < SHAPE_COUNT * (size_t)ROUNDS; round++) {
        enum number_type type = NUMBER_F64 + round % 3;
        enum shape shape = next() % SHAPE_COUNT;
        size_t count = 64 + next() % (MOST - 64);
        size_t width = number_formats[type].size;
        make_values(shape, count, type == NUMBER_F16 ? 6 : 20);
        size_t size = put_all(type, count);
        for (size_t i = 0; i < count; i++)
            replayed[i * width] = (char)(replayed[i * width] ^ (values[i] != 0 && next() % 2));
        struct comparison found = compare_data(&untyped, recorded, replayed, size);
        if (found.offset < size && !found.passes_as)
            fail_msg("%zu %s of shape %d fail with no advice", count, number_formats[type].name,
                     shape);
    }
}

static void whole_doubles_pass_one_ulp_off_and_fail_six_percent_off(void **state)
{
    (void)state;
    const size_t count = 32;
    for (size_t i = 0; i < count; i++)
        values[i] = 1100 + (double)i;
    for (size_t changed = 1; changed <= count; changed++) {
        size_t size = put_all(NUMBER_F64, count);
        for (size_t i = 0; i < changed; i++)
            put(replayed, NUMBER_F64, i, nextafter(values[i], i % 3 ? 0 : INFINITY));
        struct comparison found = compare_data(&untyped, recorded, replayed, size);
        assert_int_equal(found.offset, size);
        assert_int_equal(found.assumed, NUMBER_BIT(NUMBER_F64));
        for (size_t i = 0; i < changed; i++)
            put(replayed, NUMBER_F64, i, values[i] + 64);
        found = compare_data(&untyped, recorded, replayed, size);
        assert_true(found.offset < size && !found.passes_as);
        assert_string_equal(found.type, "f64");
    }
}

static void a_zero_between_numbers_is_not_the_end_of_a_wider_one(void **state)
{
    (void)state;
    seed = 5;
    for (size_t count = 2; count <= MOST; count *= 2) {
        for (size_t i = 0; i < count; i++)
            values[i] = i % 2 ? 1 + (double)i : 0;
        size_t size = put_all(NUMBER_F32, count);
        put(replayed, NUMBER_F32, count - 2, 1000);
        assert_false(passes(&untyped, size));

        size = put_all(NUMBER_BF16, count);
        for (size_t i = 0; i < count; i += 2)
            put(replayed, NUMBER_BF16, i, values[i + 1] * (1 + uniform()));
        assert_false(count >= 64 && passes(&untyped, size));
    }
}

/* Counts, negative numbers, hashes, times, pixels and addresses, with one of them off by 1. */
static void integers_must_be_equal(void **state)
{
    (void)state;
    static const struct {
        size_t width;
        uint64_t least, range;
    } kinds[] = {
        {4, 0, 1000},       {4, -1000, 2000},   {8, 0, 100000},
        {4, 0, UINT32_MAX}, {8, 0, UINT64_MAX}, {4, 1700000000, 100000},
        {1, 58, 12},        {1, 0, 256},        {8, 0x7f3540000000, 1 << 28},
        {2, 0, 1000},       {4, 0, 50000000},
    };
    seed = 3;
    for (size_t round = 0; round < COUNT_OF(kinds) * ROUNDS; round++) {
        size_t kind = round % COUNT_OF(kinds);
        size_t width = kinds[kind].width;
        size_t count = 256 + next() % (MOST - 256);
        for (size_t i = 0; i < count; i++) {
            uint64_t value = kinds[kind].least + next() % kinds[kind].range;
            memcpy(recorded + i * width, &value, width);
        }
        memcpy(replayed, recorded, sizeof recorded);
        replayed[next() % count * width] ^= 1;
        if (passes(&untyped, count * width))
            fail_msg("%zu integers of kind %zu pass", count, kind);
    }
}

static void each_tensor_of_an_allocation_has_its_own_type(void **state)
{
    (void)state;
    const size_t half = 1024;
    seed = 4;
    make_values(BELL, 2 * half, 0);
    size_t size = put_all(NUMBER_F32, 2 * half);
    for (size_t i = 0; i < half; i++) {
        put(replayed, NUMBER_F32, i, values[i] * 1.005);
        put(recorded, NUMBER_BF16, 3 * half + i, values[i]);
        put(replayed, NUMBER_BF16, 3 * half + i, values[i]);
    }
    assert_true(passes(&untyped, size));
    put(replayed, NUMBER_BF16, 3 * half, 77);
    assert_string_equal(compare_data(&untyped, recorded, replayed, size).type, "bf16");
    assert_false(passes(&untyped, size));
}

static void a_mask_does_not_widen_the_tolerance(void **state)
{
    (void)state;
    static const float masks[] = {-3.4e38F, -1e9F, -1e4F};
    float old[256];
    float new[256];
    struct tolerance typed;
    struct error error;
    assert_true(tolerance_parse(&typed, "0.01:f32", &error));
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        for (size_t j = 0; j < COUNT_OF(old); j++)
            old[j] = new[j] = j % 4 ? masks[i] : (float)bell();
        new[0] += 0.1F;
        assert_true(compare_data(&typed, old, new, sizeof old).offset < sizeof *old);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mask_does_not_widen_the_tolerance),
        cmocka_unit_test(what_fails_as_its_own_type_fails_with_none),
        cmocka_unit_test(f32_with_small_errors_passes_and_is_named),
        cmocka_unit_test(other_types_with_small_errors_pass_or_the_type_to_give_is_named),
        cmocka_unit_test(whole_doubles_pass_one_ulp_off_and_fail_six_percent_off),
        cmocka_unit_test(a_zero_between_numbers_is_not_the_end_of_a_wider_one),
        cmocka_unit_test(integers_must_be_equal),
        cmocka_unit_test(each_tensor_of_an_allocation_has_its_own_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
