/* Decodes instructions with capstone, into the few facts that the patcher asks about. */
#include "arch/x86/x86.h"

#include <capstone/capstone.h>
#include <pthread.h>
#include <string.h>

#include "base/buffer.h"

#define LEGACY(name, number)                                                                       \
    [X86_REG_R##name] = {number, true, true}, [X86_REG_E##name] = {number, true, false},           \
    [X86_REG_##name] = {number, true, false}
#define LOW_BYTE(name, number) [X86_REG_##name] = {number, true, false}
#define NUMBERED(name)                                                                             \
    [X86_REG_##name] = {X86_##name, true, true}, [X86_REG_##name##D] = {X86_##name, true, false},  \
    [X86_REG_##name##W] = {X86_##name, true, false},                                               \
    [X86_REG_##name##B] = {X86_##name, true, false}

static const struct {
    uint8_t number;
    bool general;
    bool whole;
} REGISTERS[X86_REG_ENDING] = {
    LEGACY(AX, X86_RAX),    LEGACY(DX, X86_RDX),    LEGACY(CX, X86_RCX),    LEGACY(BX, X86_RBX),
    LEGACY(SI, X86_RSI),    LEGACY(DI, X86_RDI),    LEGACY(BP, X86_RBP),    LEGACY(SP, X86_RSP),
    LOW_BYTE(AL, X86_RAX),  LOW_BYTE(DL, X86_RDX),  LOW_BYTE(CL, X86_RCX),  LOW_BYTE(BL, X86_RBX),
    LOW_BYTE(SIL, X86_RSI), LOW_BYTE(DIL, X86_RDI), LOW_BYTE(BPL, X86_RBP), LOW_BYTE(SPL, X86_RSP),
    NUMBERED(R8),           NUMBERED(R9),           NUMBERED(R10),          NUMBERED(R11),
    NUMBERED(R12),          NUMBERED(R13),          NUMBERED(R14),          NUMBERED(R15),
};

/* Conditional jumps are told by their group. */
static const uint8_t OPERATIONS[X86_INS_ENDING] = {
    [X86_INS_NOP] = X86_PADDING,
    [X86_INS_MOV] = X86_MOVE,
    [X86_INS_PUSH] = X86_PUSH,
    [X86_INS_POP] = X86_POP,
    [X86_INS_ADD] = X86_ADD,
    [X86_INS_SUB] = X86_SUBTRACT,
    [X86_INS_CALL] = X86_CALL,
    [X86_INS_JMP] = X86_JUMP,
    [X86_INS_LOOP] = X86_RARE_BRANCH,
    [X86_INS_LOOPE] = X86_RARE_BRANCH,
    [X86_INS_LOOPNE] = X86_RARE_BRANCH,
    [X86_INS_JECXZ] = X86_RARE_BRANCH,
    [X86_INS_JRCXZ] = X86_RARE_BRANCH,
    [X86_INS_XBEGIN] = X86_RARE_BRANCH,
    [X86_INS_LCALL] = X86_RARE_BRANCH,
    [X86_INS_LJMP] = X86_RARE_BRANCH,
    [X86_INS_RET] = X86_STOP,
    [X86_INS_UD2] = X86_STOP,
    [X86_INS_HLT] = X86_STOP,
    [X86_INS_INT3] = X86_STOP,
};

/* capstone 4 sets up and sorts tables on first use, with no lock. Adding to %al uses them all. */
static void warm_up(void)
{
    static const uint8_t code[] = {0x04, 0x01};
    csh handle = 0;
    cs_insn *decoded = NULL;
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) != CS_ERR_OK)
        return;
    cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
    size_t count = cs_disasm(handle, code, sizeof code, 0, 0, &decoded);
    cs_free(decoded, count);
    cs_close(&handle);
}

bool x86_decoder_open(struct instruction_decoder *decoder, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, warm_up);
    cs_err status = cs_open(CS_ARCH_X86, CS_MODE_64, &decoder->handle);
    if (status == CS_ERR_OK)
        status = cs_option(decoder->handle, CS_OPT_DETAIL, CS_OPT_ON);
    if (status != CS_ERR_OK)
        return error_set(error, "capstone cannot decode x86-64: %s", cs_strerror(status));
    decoder->scratch = cs_malloc(decoder->handle);
    return decoder->scratch || error_set(error, "out of memory");
}

void x86_decoder_close(struct instruction_decoder *decoder)
{
    if (decoder->scratch)
        cs_free(decoder->scratch, 1);
    if (decoder->handle)
        cs_close(&decoder->handle);
    *decoder = (struct instruction_decoder){0};
}

static enum x86_register whole_register(x86_reg name)
{
    return name < X86_REG_ENDING && REGISTERS[name].whole ? REGISTERS[name].number
                                                          : X86_NO_REGISTER;
}

static uint16_t register_bits(const uint16_t *names, size_t count)
{
    uint16_t bits = 0;
    for (size_t i = 0; i < count; i++)
        if (names[i] < X86_REG_ENDING && REGISTERS[names[i]].general)
            bits |= 1U << REGISTERS[names[i]].number;
    return bits;
}

static bool read_registers(csh handle, const cs_insn *decoded, struct x86_instruction *out)
{
    cs_regs reads;
    cs_regs writes;
    uint8_t read_count = 0;
    uint8_t write_count = 0;
    if (cs_regs_access(handle, decoded, reads, &read_count, writes, &write_count) != CS_ERR_OK)
        return false;

    /* Clearing a register does not depend on what it held. */
    const cs_x86_op *operands = decoded->detail->x86.operands;
    bool clears = decoded->id == X86_INS_XOR && operands[0].type == X86_OP_REG
               && operands[1].type == X86_OP_REG && operands[0].reg == operands[1].reg;
    out->reads = clears || out->operation == X86_PADDING ? 0 : register_bits(reads, read_count);
    out->writes = register_bits(writes, write_count);
    return true;
}

/* capstone misreports some encodings, so the field must follow a ModRM byte that asks for %rip. */
static bool read_rip_field(const cs_insn *decoded, struct x86_instruction *out)
{
    size_t field = decoded->detail->x86.encoding.disp_offset;
    int32_t distance = 0;
    if (field < 2 || field + sizeof distance > out->size || (out->bytes[field - 1] & 0xc7) != 0x05)
        return false;
    memcpy(&distance, out->bytes + field, sizeof distance);
    out->rip_field = (uint8_t)field;
    out->target = out->address + out->size + (uint64_t)distance;
    return true;
}

static bool read_operand(const cs_insn *decoded, size_t index, struct x86_instruction *out)
{
    const cs_x86_op *operand = &decoded->detail->x86.operands[index];
    if (operand->type == X86_OP_REG && index < 2) {
        *(index ? &out->source : &out->destination) = whole_register(operand->reg);
    } else if (operand->type == X86_OP_IMM) {
        out->has_constant = true;
        out->constant = operand->imm;
    } else if (operand->type == X86_OP_MEM) {
        out->base = whole_register(operand->mem.base);
        out->displacement = operand->mem.disp;
        out->stores = index == 0;
        if (operand->mem.base == X86_REG_RIP)
            return read_rip_field(decoded, out);
        return operand->mem.base != X86_REG_EIP;
    }
    return true;
}

static enum x86_operation operation_of(csh handle, const cs_insn *decoded)
{
    enum x86_operation operation = decoded->id < COUNT_OF(OPERATIONS) ? OPERATIONS[decoded->id] : 0;
    if (operation == X86_OTHER && cs_insn_group(handle, decoded, CS_GRP_JUMP))
        return X86_JUMP_IF;

    /* With an operand-size prefix these act on 16 bits, on some processors or on all. */
    const cs_x86 *detail = &decoded->detail->x86;
    bool narrow = detail->prefix[2] == X86_PREFIX_OPSIZE && !(detail->rex & 8);
    if (narrow && (operation == X86_PUSH || operation == X86_POP))
        return X86_OTHER;
    return narrow && (operation == X86_CALL || operation == X86_JUMP) ? X86_RARE_BRANCH : operation;
}

bool x86_decode(const struct instruction_decoder *decoder, struct machine_code code, size_t offset,
                struct x86_instruction *instruction)
{
    if (offset >= code.size)
        return false;
    struct machine_code rest = {code.bytes + offset, code.address + offset, code.size - offset};
    cs_insn *decoded = decoder->scratch;
    if (!cs_disasm_iter(decoder->handle, &rest.bytes, &rest.size, &rest.address, decoded))
        return false;

    enum x86_operation operation = operation_of(decoder->handle, decoded);
    *instruction = (struct x86_instruction){
        .bytes = code.bytes + offset,
        .address = decoded->address,
        .size = (uint8_t)decoded->size,
        .operation = operation,
        .destination = X86_NO_REGISTER,
        .source = X86_NO_REGISTER,
        .base = X86_NO_REGISTER,
    };
    for (size_t i = 0; i < decoded->detail->x86.op_count; i++)
        if (!read_operand(decoded, i, instruction))
            return false;

    instruction->direct = instruction->has_constant
                       && (operation == X86_CALL || operation == X86_JUMP
                           || operation == X86_JUMP_IF || operation == X86_RARE_BRANCH);
    if (instruction->direct)
        instruction->target = (uint64_t)instruction->constant;
    return read_registers(decoder->handle, decoded, instruction);
}

bool x86_is_padding(const struct instruction_decoder *decoder, struct machine_code code,
                    size_t offset, size_t end)
{
    for (struct x86_instruction filler; offset < end; offset += filler.size)
        if (!x86_decode(decoder, code, offset, &filler)
            || (filler.operation != X86_PADDING && filler.bytes[0] != X86_TRAP))
            return false;
    return true;
}
