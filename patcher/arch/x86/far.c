/*
 * The way to stubs that a jump cannot reach. No piece of padding has over 15 bytes:
 *
 *     entry:    jmp  landing                  as x86_write_jump writes it
 *     landing:  mov  $index, %ax;             jmp relay       one for each entry
 *     relay:    lea  (%rip), %r11;            jmp leap        these three are shared
 *     leap:     add  distance(%rip), %r11;    jmp *%r11       to the dispatcher
 *     distance: 8 bytes
 *
 * A stub is the usual one, but its branches lead back through veneers. None of this moves the
 * stack, and %rax, %r10 and %r11 hold nothing at the entry of a function with fixed parameters.
 */
#include "arch/x86/x86.h"

#include <string.h>

#define LANDING_SIZE 9
#define FAR_STUB_SIZE 128
#define LOAD_INDEX "\x66\xb8"            /* mov $imm16, %ax */
#define LOAD_HERE "\x4c\x8d\x1d\0\0\0\0" /* lea (%rip), %r11 */
#define JUMP_THERE "\x3e\x41\xff\xe3"    /* notrack jmp *%r11 */
#define SIZE_OF(code) (sizeof(code) - 1)

/* Code while it is being written. */
struct code_writer {
    uint8_t *at;
    uint64_t address;
    bool reached;
};

static void put(struct code_writer *writer, const void *bytes, size_t size)
{
    memcpy(writer->at, bytes, size);
    writer->at += size;
    writer->address += size;
}

#define PUT(writer, code) put(writer, code, SIZE_OF(code))

/* The last field of an instruction. */
static void put_distance(struct code_writer *writer, uint64_t target)
{
    int64_t distance = (int64_t)(target - (writer->address + sizeof(int32_t)));
    int32_t narrow = (int32_t)distance;
    writer->reached &= narrow == distance;
    put(writer, &narrow, sizeof narrow);
}

static void put_jump(struct code_writer *writer, uint64_t target)
{
    put(writer, &(const uint8_t){X86_JMP}, 1);
    put_distance(writer, target);
}

static bool gap_is_free(const struct instruction_decoder *decoder,
                        const struct function_code *function)
{
    struct x86_instruction instruction = {0};
    struct machine_code code = function->code;
    size_t offset = 0;
    for (; offset < code.size; offset += instruction.size)
        if (!x86_decode(decoder, code, offset, &instruction))
            return false;
    /* A compiler ends a function with a call only if that does not return. */
    if (!x86_ends_flow(&instruction) && instruction.operation != X86_CALL)
        return false;

    code.size += function->gap;
    return x86_is_padding(decoder, code, offset, code.size);
}

static bool write_relay(struct relay *relay, uint64_t dispatcher)
{
    memset(relay->code, X86_TRAP, sizeof relay->code);
    struct code_writer first = {relay->code[0], relay->parts[0], true};
    PUT(&first, LOAD_HERE);
    uint64_t distance = dispatcher - first.address;
    put_jump(&first, relay->parts[1]);

    struct code_writer leap = {relay->code[1], relay->parts[1], true};
    PUT(&leap, "\x4c\x03\x1d"); /* add disp32(%rip), %r11 */
    put_distance(&leap, relay->parts[2]);
    PUT(&leap, JUMP_THERE);

    memcpy(relay->code[2], &distance, sizeof distance);
    return first.reached && leap.reached;
}

static bool write_landing(uint64_t address, size_t index, const struct relay *relay, uint8_t *out)
{
    struct code_writer writer = {out, address, true};
    PUT(&writer, LOAD_INDEX);
    put(&writer, &(uint16_t){index}, sizeof(uint16_t));
    put_jump(&writer, relay->parts[0]);
    return writer.reached;
}

static void write_dispatcher(uint8_t *out)
{
    _Static_assert(FAR_STUB_SIZE == 1 << 7, "the shift below");
    struct code_writer writer = {out, 0, true};
    memset(out, X86_TRAP, FAR_STUB_SIZE);
    PUT(&writer, "\x0f\xb7\xc0"); /* movzwl %ax, %eax */
    PUT(&writer, "\xc1\xe0\x07"); /* shl $7, %eax */
    PUT(&writer, "\x4c\x8d\x1d"); /* lea disp32(%rip), %r11 */
    put_distance(&writer, FAR_STUB_SIZE);
    PUT(&writer, "\x49\x01\xc3"); /* add %rax, %r11 */
    PUT(&writer, JUMP_THERE);
}

#define VENEER_SIZE (SIZE_OF(LOAD_HERE) + 10 + 4 + SIZE_OF(JUMP_THERE))

/* A jump of any reach. It keeps the flags, which a displaced comparison may have set. */
static void put_veneer(struct code_writer *writer, uint64_t target)
{
    PUT(writer, LOAD_HERE);
    uint64_t distance = target - writer->address;
    PUT(writer, "\x49\xba"); /* movabs $imm64, %r10 */
    put(writer, &distance, sizeof distance);
    PUT(writer, "\x4f\x8d\x1c\x13"); /* lea (%r11,%r10), %r11 */
    PUT(writer, JUMP_THERE);
}

static bool spares_scratch_registers(const struct instruction_decoder *decoder,
                                     const struct redirect *redirect)
{
    struct machine_code stub = {redirect->stub, 0, redirect->stub_size};
    struct x86_instruction instruction;
    for (size_t offset = X86_STUB_RESUME; offset < stub.size; offset += instruction.size)
        if (!x86_decode(decoder, stub, offset, &instruction)
            || instruction.writes & (1U << X86_R10 | 1U << X86_R11))
            return false;
    return true;
}

/* Whether a fixup is a jump's: it follows an opcode, or else a ModRM byte, which is below both. */
static bool is_jump(const struct redirect *redirect, const struct stub_fixup *fixup)
{
    uint8_t opcode = redirect->stub[fixup->field - 1];
    return opcode == X86_JMP || (opcode & 0xf0) == X86_JCC;
}

static bool write_far_stub(const struct instruction_decoder *decoder,
                           const struct redirect *redirect, uint64_t stub, uint64_t slot,
                           uint8_t *out)
{
    /* The unwinder's index reaches no further than a jump, so no return address may lie here. */
    if (redirect->calls || !spares_scratch_registers(decoder, redirect)
        || redirect->stub_size + redirect->fixup_count * VENEER_SIZE > FAR_STUB_SIZE)
        return false;

    struct redirect near = *redirect;
    struct code_writer veneers = {out + near.stub_size, stub + near.stub_size, true};
    memset(out, X86_TRAP, FAR_STUB_SIZE);
    for (size_t i = 0; i < near.fixup_count; i++) {
        if (!is_jump(redirect, &redirect->fixups[i]))
            return false;
        near.fixups[i].target = veneers.address;
        put_veneer(&veneers, redirect->fixups[i].target);
    }
    return x86_write_stub(&near, stub, slot, out);
}

static bool is_landing(struct machine_code code, size_t index)
{
    uint8_t landing[LANDING_SIZE];
    write_landing(code.address, index, &(const struct relay){0}, landing);
    return code.size >= sizeof landing
        && memcmp(code.bytes, landing, sizeof landing - sizeof(int32_t)) == 0;
}

const struct arch_far x86_far = {
    .landing_size = LANDING_SIZE,
    .relay_parts = 3,
    .relay_part_size = 12,
    .stub_size = FAR_STUB_SIZE,
    .max_stubs = UINT16_MAX + 1,
    .gap_is_free = gap_is_free,
    .write_relay = write_relay,
    .write_landing = write_landing,
    .write_dispatcher = write_dispatcher,
    .write_stub = write_far_stub,
    .is_landing = is_landing,
};
