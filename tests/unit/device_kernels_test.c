/* Which kernels of PTX can reach malloc. */
#include <string.h>

#include "cubin/device_image.h"
#include "unit.h"

#define PREAMBLE                                                                                   \
    ".version 8.0\n.target sm_90\n.address_size 64\n.extern .func malloc(.param .b64 size);\n"

/* `expected` has a letter for each kernel: y if it allocates, else n. Frees `ptx`. */
static void expect(struct buffer *ptx, const char *expected)
{
    struct device_kernels kernels = {0};
    struct error error;
    assert_true(device_kernels_read(&kernels, IMAGE_PTX, ptx, &error));
    assert_int_equal(kernels.list.count, strlen(expected));
    for (size_t i = 0; i < kernels.list.count; i++)
        assert_int_equal(kernels.list.items[i].allocates ? 'y' : 'n', expected[i]);
    device_kernels_free(&kernels);
    buffer_free(ptx);
}

static void a_pointer_leads_only_to_functions_with_a_body(void **state)
{
    (void)state;
    static const char kernels[] = ".entry direct() { call malloc, (8); }\n"
                                  ".entry indirect() { p: .callprototype _ (); call %rd1, p; }\n"
                                  ".entry idle() { ret; }\n";
    struct buffer ptx = {0};
    buffer_printf(&ptx, PREAMBLE ".func helper() { ret; }\n%s", kernels);
    expect(&ptx, "ynn");
    buffer_printf(&ptx, PREAMBLE ".func helper() { call malloc, (8); }\n%s", kernels);
    expect(&ptx, "yyn");
}

/* Each function is defined before its callee, and the search must not slow down as they add up. */
static void malloc_is_found_at_any_depth(void **state)
{
    (void)state;
    const int depth = 100000;
    struct buffer ptx = {0};
    buffer_puts(&ptx, PREAMBLE);
    for (int i = 0; i < depth; i++)
        buffer_printf(&ptx, ".func f%d();\n.func f%d() { call f%d; }\n", i + 1, i, i + 1);
    buffer_printf(&ptx, ".func f%d() { call malloc, (8); call f0; }\n", depth);
    buffer_puts(&ptx, ".func loop() { call loop; }\n"
                      ".entry deep() { call f0; }\n.entry looping() { call loop; }\n");
    expect(&ptx, "yn");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pointer_leads_only_to_functions_with_a_body),
        cmocka_unit_test(malloc_is_found_at_any_depth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
