/* The digits of the stats' running totals, against printf. */
#include <inttypes.h>
#include <stdio.h>

#include "tools/stats/sheet.h"
#include "unit.h"

#define LARGEST UINT64_C(9999999999999999)

static void check(uint64_t value)
{
    char expected[CELL_WIDTH + 1];
    snprintf(expected, sizeof expected, "%*" PRIu64, CELL_WIDTH, value < LARGEST ? value : LARGEST);
    cell_text digits = sheet_text_digits(value);
    assert_memory_equal(&digits, expected, CELL_WIDTH);
}

static void every_group_of_four_digits_is_right_in_every_place(void **state)
{
    (void)state;
    for (uint64_t place = 1; place < LARGEST; place *= 10000) {
        for (uint64_t group = 0; group <= 10000; group++) {
            check(group * place);
            check(group * place - 1);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_group_of_four_digits_is_right_in_every_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
