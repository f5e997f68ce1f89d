/* Bytes in, bytes out: what a redirect makes of each kind of first instruction. */
#include "unit.h"

#include <string.h>

#include "arch/x86/x86.h"
#include "base/buffer.h"

#define BYTES(text) ((struct machine_code){(const uint8_t *)(text), FUNCTION, sizeof(text) - 1})
#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define REST "\x31\xc0\x31\xc0\x31\xc0\xc3"

enum {
    FUNCTION = 0x1000,
    STUB = 0x2000,
    SLOT = 0x3000,
    MOVED = X86_STUB_RESUME + 4
};

static struct instruction_decoder decoder;

static const char *refusal_of(struct function_code function)
{
    struct redirect redirect;
    const char *refusal = x86_plan_redirect(&redirect, &decoder, &function);
    return refusal ? refusal : "accepted";
}

static struct redirect plan(struct function_code function)
{
    struct redirect redirect;
    assert_null(x86_plan_redirect(&redirect, &decoder, &function));
    return redirect;
}

/* Compares what lies between a stub's endbr64 and its last jump. */
static void assert_moved(struct machine_code code, struct machine_code expected)
{
    struct redirect redirect = plan((struct function_code){.code = code});
    uint8_t stub[MAX_STUB_SIZE];
    assert_true(x86_write_stub(&redirect, STUB, SLOT, stub));
    assert_int_equal(redirect.stub_size, MOVED + expected.size + 3);
    assert_memory_equal(stub + MOVED, expected.bytes, expected.size);
}

static void a_prologue_moves_to_a_stub_that_tests_its_slot(void **state)
{
    (void)state;
    struct redirect redirect =
        plan((struct function_code){.code = BYTES("\x55\x48\x89\xe5\x41\x57" REST)});
    uint8_t jump[MAX_DISPLACED_SIZE];
    uint8_t stub[MAX_STUB_SIZE];
    assert_true(x86_write_jump(&redirect, STUB, jump));
    assert_true(x86_write_stub(&redirect, STUB, SLOT, stub));

    assert_int_equal(redirect.size, 6);
    assert_memory_equal(jump, "\xe9\xfb\x0f\x00\x00\xcc", 6);
    struct machine_code expected =
        BYTES("\x4c\x8b\x1d\xf9\x0f\x00\x00\x4d\x85\xdb\x75\x0f" ENDBR64
              "\x55\x48\x89\xe5\x41\x57\xe9\xeb\xef\xff\xff\x41\xff\x23");
    assert_int_equal(redirect.stub_size, expected.size);
    assert_memory_equal(stub, expected.bytes, expected.size);

    /* remember; CFA %rsp+16, %rbp saved; CFA %rbp+16; %r15 saved; restore */
    expected = BYTES("\x0a\x51\x0c\x07\x10\x86\x02\x43\x0c\x06\x10\x42\x8f\x03\x45\x0b");
    assert_int_equal(redirect.unwind_size, expected.size);
    assert_memory_equal(redirect.unwind, expected.bytes, expected.size);
}

static void endbr64_stays_in_place(void **state)
{
    (void)state;
    struct redirect redirect = plan((struct function_code){.code = BYTES(ENDBR64 REST)});
    assert_int_equal(redirect.address, FUNCTION + 4);
    assert_int_equal(redirect.size, 6);
}

static void relative_instructions_keep_their_targets(void **state)
{
    (void)state;
    assert_moved(BYTES("\xe9\xfb\x3f\x00\x00"), BYTES("\xe9\xeb\x2f\x00\x00"));
    assert_moved(BYTES("\x53\xe8\xfa\x3f\x00\x00" REST),
                 BYTES("\x53\xe8\xea\x2f\x00\x00\xe9\xeb\xef\xff\xff"));
    assert_moved(BYTES("\x48\x85\xff\x74\x06" REST),
                 BYTES("\x48\x85\xff\x0f\x84\xf2\xef\xff\xff\xe9\xe7\xef\xff\xff"));
    /* cmpb $1, x(%rip): the distance counts from the end, not from the field. */
    assert_moved(BYTES("\x80\x3d\xf9\x3f\x00\x00\x01" REST),
                 BYTES("\x80\x3d\xe9\x2f\x00\x00\x01\xe9\xeb\xef\xff\xff"));
    assert_moved(BYTES("\xff\x25\xfa\x3f\x00\x00"), BYTES("\xff\x25\xea\x2f\x00\x00"));
}

static void a_short_function_borrows_only_padding(void **state)
{
    (void)state;
    const struct {
        const char *bytes;
        size_t gap;
        const char *expected;
    } cases[] = {
        {"\x31\xc0\xc3\x0f\x1f\x40\x00", 4, "accepted"},
        {"\x31\xc0\xc3\xcc\xcc", 2, "accepted"},
        {"\x31\xc0\xc3\x90\x90", 1, "it is too short for a jump"},
        {"\x31\xc0\xc3\x90\x55", 2, "it is too short for a jump"},
        {"\x31\xc0\x53\x90\x90", 2, "it is too short for a jump"}, /* runs on into the gap */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct machine_code code = {(const uint8_t *)cases[i].bytes, FUNCTION, 3};
        assert_string_equal(refusal_of((struct function_code){.code = code, .gap = cases[i].gap}),
                            cases[i].expected);
    }
}

static void unsafe_functions_are_refused(void **state)
{
    (void)state;
    const struct {
        struct machine_code code;
        const char *reason;
    } cases[] = {
        {BYTES("\x53\xff\xcf\xff\xcf\x75\xfa\x5b\xc3"), "branches back"},
        {BYTES("\xff\xcf\xff\xcf\x90\x75\xf9\xc3"), "branches back"},
        {BYTES("\x53\xff\xcf\xff\xcf\x0f\x85\xf8\xff\xff\xff\xc3"), "branches back"},
        {BYTES("\x74\x02\x31\xc0" REST), "branches back"},
        {BYTES(ENDBR64 "\xff\xcf\xff\xcf\x90\x75\xf9\xc3"), "branches back"},
        {BYTES("\xe3\x06" REST), "cannot be moved"},
        {BYTES("\xe8\x00\x00\x00\x00\x58\xc3"), "call into itself"},
        {BYTES("\x48\x29\xfc" REST), "moving the stack"},
        {BYTES("\xc3" REST), "too short"},
        {BYTES("\x06" REST), "not known"},
        {BYTES("\x67\x8b\x05\x00\x00\x00\x00" REST), "not known"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *refusal = refusal_of((struct function_code){.code = cases[i].code});
        if (!strstr(refusal, cases[i].reason))
            fail_msg("case %zu: %s", i, refusal);
    }
}

static void a_call_is_not_moved_away_from_its_handler(void **state)
{
    (void)state;
    struct function_code function = {BYTES("\x53\xe8\xfa\x3f\x00\x00" REST), .has_handlers = true};
    assert_non_null(strstr(refusal_of(function), "exception handler"));
    function.code = BYTES(REST);
    assert_string_equal(refusal_of(function), "accepted");
}

static void a_constant_that_looks_like_a_branch_is_none(void **state)
{
    (void)state;
    struct machine_code code = BYTES("\x55\x48\x89\xe5\x53\xb8\x75\xf9\x00\x00\xc3");
    assert_string_equal(refusal_of((struct function_code){.code = code}), "accepted");
}

static void what_is_out_of_reach_is_reported(void **state)
{
    (void)state;
    const uint64_t far = UINT64_C(1) << 31;
    struct redirect redirect = plan((struct function_code){.code = BYTES(REST)});
    uint8_t out[MAX_STUB_SIZE];
    assert_true(x86_write_jump(&redirect, FUNCTION + far + 4, out));
    assert_false(x86_write_jump(&redirect, FUNCTION + far + 5, out));
    assert_false(x86_write_stub(&redirect, FUNCTION + far, FUNCTION + far, out));
    assert_false(x86_write_stub(&redirect, STUB, 2 * far, out));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prologue_moves_to_a_stub_that_tests_its_slot),
        cmocka_unit_test(endbr64_stays_in_place),
        cmocka_unit_test(relative_instructions_keep_their_targets),
        cmocka_unit_test(a_short_function_borrows_only_padding),
        cmocka_unit_test(unsafe_functions_are_refused),
        cmocka_unit_test(a_call_is_not_moved_away_from_its_handler),
        cmocka_unit_test(a_constant_that_looks_like_a_branch_is_none),
        cmocka_unit_test(what_is_out_of_reach_is_reported),
    };
    struct error error;
    int failed = x86_decoder_open(&decoder, &error) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    x86_decoder_close(&decoder);
    return failed;
}
