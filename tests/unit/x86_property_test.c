/*
 * Seeded properties of the relocator. Random functions are run on this processor before and after
 * their redirection, and libgcc's unwinder walks out of their stubs.
 */
#include "unit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unwind.h>

#include "arch/x86/x86.h"
#include "base/buffer.h"

/* libgcc's, for code that is made at run time. */
void __register_frame(void *frames);
void __deregister_frame(void *frames);

typedef uint64_t function_type(uint64_t, uint64_t);

enum {
    PAGE = 4096,
    ROUNDS = 3000,
    MAX_PIECES = 5
};

static struct arena {
    uint8_t function[512];
    uint8_t stub[MAX_STUB_SIZE];
    uint8_t bridge[16]; /* to `callee`, which may be out of a call's reach */
    _Alignas(PAGE) uint64_t number;
    void *bridge_pointer;
    function_type *const *slot;
    _Alignas(8) uint8_t frames[256];
} * arena;

static struct instruction_decoder decoder;
static unsigned short seed[3] = {1, 2, 3};

static unsigned below(size_t limit)
{
    return (unsigned)((size_t)nrand48(seed) % limit);
}

#define CODE(text)                                                                                 \
    {                                                                                              \
        (const uint8_t *)(text), 0, sizeof(text) - 1                                               \
    }
#define AIMED(member, offset) .aim = offsetof(struct arena, member), .field = (offset)

/* Each may leave its trace in %rdi, which the function returns. `undo` runs on the way out. */
static const struct piece {
    struct machine_code code, undo;
    size_t aim, field; /* a place in the arena, and where the distance to it goes */
    size_t end;        /* of the instruction that has the field, if it is not the last */
} PIECES[] = {
    {CODE("\x53"), .undo = CODE("\x5b")},                             /* push %rbx */
    {CODE("\x41\x54"), .undo = CODE("\x41\x5c")},                     /* push %r12 */
    {CODE("\x56"), .undo = CODE("\x58\x48\x01\xc7")},                 /* push %rsi */
    {CODE("\x55\x48\x89\xe5"), .undo = CODE("\xc9")},                 /* a frame pointer */
    {CODE("\x55\x48\x89\xe5\x48\x83\xe4\xe0"), .undo = CODE("\xc9")}, /* and an aligned stack */
    {CODE("\x48\x83\xec\x18"), .undo = CODE("\x48\x83\xc4\x18")},     /* sub $24, %rsp */
    {CODE("\x48\x81\xec\x08\x01\0\0"), .undo = CODE("\x48\x81\xc4\x08\x01\0\0")},
    {.code = CODE("\x53\x5b")},                               /* push, pop */
    {.code = CODE("\x90")},                                   /* nop */
    {.code = CODE("\x01\xf7")},                               /* add %esi, %edi */
    {.code = CODE("\x39\xf7\x72\x05\x48\x8d\x7c\x77\x01")},   /* jb over a lea */
    {.code = CODE("\x85\xf6\x0f\x84\x03\0\0\0\x48\xf7\xd7")}, /* je over a not */
    {.code = CODE("\x90\x90\x90\xeb\x02\x0f\x0b")},           /* jmp over a ud2 */
    {CODE("\x48\x03\x3d...."), AIMED(number, 3)},             /* add x(%rip), %rdi */
    {CODE("\x66\x03\x3d...."), AIMED(number, 3)},             /* add x(%rip), %di */
    {CODE("\x48\x6b\x3d....\x07"), AIMED(number, 3)},         /* imul $7, x(%rip), %rdi */
    {CODE("\xf3\x0f\x7e\x05....\x66\x48\x0f\x7e\xc7"), AIMED(number, 4), .end = 8}, /* movq */
    {CODE("\xe8...."), AIMED(bridge, 1)},                                           /* call */
    {CODE("\xff\x15...."), AIMED(bridge_pointer, 2)}, /* call *x(%rip) */
};

static uint8_t *put(uint8_t *at, const void *bytes, size_t size)
{
    if (size)
        memcpy(at, bytes, size);
    return at + size;
}

static uint8_t *put_piece(uint8_t *at, const struct piece *piece)
{
    uint8_t *end = put(at, piece->code.bytes, piece->code.size);
    int32_t distance =
        (int32_t)((uint8_t *)arena + piece->aim - (piece->end ? at + piece->end : end));
    if (piece->field)
        memcpy(at + piece->field, &distance, sizeof distance);
    return end;
}

static struct function_code random_function(void)
{
    const struct piece *pieces[MAX_PIECES];
    size_t count = 1 + below(MAX_PIECES);
    uint8_t *at = put(arena->function, "\xf3\x0f\x1e\xfa", below(4) ? 0 : 4);
    for (size_t i = 0; i < count; i++) {
        pieces[i] = &PIECES[below(COUNT_OF(PIECES))];
        at = put_piece(at, pieces[i]);
    }
    while (count--)
        at = put(at, pieces[count]->undo.bytes, pieces[count]->undo.size);
    at = put(at, "\x48\x89\xf8\xc3", 4); /* mov %rdi, %rax; ret */
    return (struct function_code){
        .code = {arena->function, (uintptr_t)arena->function, (size_t)(at - arena->function)}};
}

/* Backtraces taken from below a stub, and how many of them got as far as `run`'s caller. */
static struct {
    uintptr_t wanted;
    bool in_stub;
    unsigned started, completed;
} walks;

static _Unwind_Reason_Code visit_frame(struct _Unwind_Context *context, void *unused)
{
    (void)unused;
    uintptr_t address = _Unwind_GetIP(context);
    if (address - (uintptr_t)arena->stub < sizeof arena->stub) {
        walks.in_stub = true;
        walks.started++;
    }
    if (address != walks.wanted)
        return _URC_NO_REASON;
    walks.completed += walks.in_stub;
    return _URC_END_OF_STACK;
}

__attribute__((used)) static void take_backtrace(void)
{
    walks.in_stub = false;
    _Unwind_Backtrace(visit_frame, NULL);
    arena->number = arena->number * 3 + 1;
}

/* Keeps the argument registers, and takes the stack as it comes, as the pieces need. */
__attribute__((visibility("hidden"))) void callee(void);
__asm__(".pushsection .text; callee: .cfi_startproc\n"
        "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16\n"
        "mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
        "and $-16, %rsp; push %rdi; push %rsi\n"
        "call take_backtrace\n"
        "pop %rsi; pop %rdi; leave; ret\n"
        ".cfi_endproc; .popsection");

static uint64_t hook(uint64_t first, uint64_t second)
{
    return first * 1000 + second;
}

/* The generated code has none of the type marks that a sanitizer looks for before a function. */
__attribute__((noinline, no_sanitize("undefined"))) static uint64_t
run(const uint8_t *code, uint64_t first, uint64_t second)
{
    walks.wanted = (uintptr_t)__builtin_return_address(0);
    arena->number = 0x123456789;
    assert_int_equal(mprotect(arena, PAGE, PROT_READ | PROT_EXEC), 0);
    uint64_t result = ((function_type *)code)(first, second);
    assert_int_equal(mprotect(arena, PAGE, PROT_READ | PROT_WRITE), 0);
    return result ^ arena->number;
}

static void write_frames(const struct redirect *redirect)
{
    memset(arena->frames, 0, sizeof arena->frames);
    uint8_t *record = put(arena->frames, X86_STUB_CIE, sizeof X86_STUB_CIE);
    const int32_t head[] = {12 + 4 + MAX_UNWIND_SIZE + 4, sizeof X86_STUB_CIE + 4,
                            (int32_t)(arena->stub - (record + 8)), redirect->stub_size};
    put(put(record, head, sizeof head) + 1, redirect->unwind, redirect->unwind_size);
}

static void install(const struct redirect *redirect)
{
    uint8_t *overwritten = arena->function + (redirect->address - (uintptr_t)arena->function);
    uintptr_t stub = (uintptr_t)arena->stub;
    assert_true(x86_write_stub(redirect, stub, (uintptr_t)&arena->slot, arena->stub));
    assert_true(x86_write_jump(redirect, stub, overwritten));
    write_frames(redirect);
}

static void check_one_function(const struct redirect *redirect)
{
    static function_type *const BINDING = hook;
    uint64_t first = below(4);
    uint64_t second = below(4);
    uint64_t expected = run(arena->function, first, second);
    install(redirect);
    __register_frame(arena->frames);

    arena->slot = NULL;
    assert_int_equal(run(arena->function, first, second), expected);
    arena->slot = &BINDING;
    assert_int_equal(run(arena->function, first, second), hook(first, second) ^ 0x123456789);
    assert_int_equal(run(arena->stub + X86_STUB_RESUME, first, second), expected);
    __deregister_frame(arena->frames);
}

static void redirected_functions_compute_the_same_and_can_be_unwound(void **state)
{
    (void)state;
    arena = mmap(NULL, sizeof *arena, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(arena, MAP_FAILED);
    uintptr_t target = (uintptr_t)callee;
    put(put(put(arena->bridge, "\x48\xb8", 2), &target, sizeof target), "\xff\xe0", 2);
    arena->bridge_pointer = arena->bridge;

    unsigned accepted = 0;
    unsigned calling = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct function_code function = random_function();
        struct redirect redirect;
        if (x86_plan_redirect(&redirect, &decoder, &function))
            continue;
        check_one_function(&redirect);
        accepted++;
        calling += redirect.calls;
    }
    assert_in_range(accepted, ROUNDS * 9 / 10, ROUNDS);
    assert_in_range(calling, ROUNDS / 20, ROUNDS);
    assert_int_equal(walks.started, 2 * calling);
    assert_int_equal(walks.completed, walks.started);
    munmap(arena, sizeof *arena);
}

static struct machine_code random_bytes(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)below(256);
    return (struct machine_code){bytes, 0x10000, size};
}

/* Whatever the bytes, a stub decodes to the same operations, aimed at the same addresses. */
static void any_accepted_bytes_keep_their_targets(void **state)
{
    (void)state;
    unsigned aimed = 0;
    for (unsigned round = 0; round < 20 * ROUNDS; round++) {
        uint8_t bytes[MAX_DISPLACED_SIZE];
        uint8_t out[MAX_STUB_SIZE];
        struct function_code function = {.code = random_bytes(bytes, sizeof bytes)};
        struct redirect redirect;
        if (x86_plan_redirect(&redirect, &decoder, &function)
            || !x86_write_stub(&redirect, 0x20000, 0x30000, out))
            continue;

        struct machine_code stub = {out, 0x20000, redirect.stub_size};
        struct x86_instruction was;
        struct x86_instruction is;
        for (size_t from = 0, to = X86_STUB_RESUME + 4; from < redirect.size;
             from += was.size, to += is.size) {
            assert_true(x86_decode(&decoder, function.code, from, &was));
            assert_true(x86_decode(&decoder, stub, to, &is));
            assert_int_equal(is.operation, was.operation);
            assert_int_equal(is.target, was.target);
            aimed += was.target != 0;
        }
    }
    assert_in_range(aimed, ROUNDS, 20 * ROUNDS);
}

/* The byte scan may be wrong in one direction only. */
static void no_branch_escapes_the_scan(void **state)
{
    (void)state;
    unsigned branches = 0;
    for (unsigned round = 0; round < 20 * ROUNDS; round++) {
        uint8_t bytes[15];
        struct machine_code code = random_bytes(bytes, sizeof bytes);
        struct x86_instruction branch;
        if (!x86_decode(&decoder, code, 0, &branch) || !branch.direct
            || memchr(bytes, 0x66, branch.size)) /* no compiler makes a 16-bit branch */
            continue;
        assert_true(x86_branches_into(&decoder, code, branch.target, 1));
        branches++;
    }
    assert_in_range(branches, ROUNDS, 20 * ROUNDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(redirected_functions_compute_the_same_and_can_be_unwound),
        cmocka_unit_test(any_accepted_bytes_keep_their_targets),
        cmocka_unit_test(no_branch_escapes_the_scan),
    };
    struct error error;
    int failed = x86_decoder_open(&decoder, &error) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    x86_decoder_close(&decoder);
    return failed;
}
