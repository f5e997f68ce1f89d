/* What the files of the x86-64 back end share. */
#ifndef CUPATCH_ARCH_X86_X86_H
#define CUPATCH_ARCH_X86_X86_H

#include "arch/arch.h"

enum {
    X86_WORD = 8,
    X86_JUMP_SIZE = 5,
    X86_STUB_RESUME = 12,
    X86_MAX_FRAME_RULES = 16,

    X86_JMP = 0xe9,
    X86_JCC = 0x80, /* after 0x0f, with the condition in its low half */
    X86_TRAP = 0xcc,
};

/* Numbered as DWARF does. A part of a register counts as the whole. */
enum x86_register {
    X86_RAX,
    X86_RDX,
    X86_RCX,
    X86_RBX,
    X86_RSI,
    X86_RDI,
    X86_RBP,
    X86_RSP,
    X86_R8,
    X86_R9,
    X86_R10,
    X86_R11,
    X86_R12,
    X86_R13,
    X86_R14,
    X86_R15,
    X86_NO_REGISTER,
};

enum x86_operation {
    X86_OTHER,
    X86_PADDING,
    X86_MOVE,
    X86_PUSH,
    X86_POP,
    X86_ADD,
    X86_SUBTRACT,
    X86_CALL,
    X86_JUMP,
    X86_JUMP_IF,
    X86_RARE_BRANCH, /* loop, jrcxz, xbegin */
    X86_STOP,        /* ret, ud2, hlt, int3 */
};

struct x86_instruction {
    const uint8_t *bytes;
    uint64_t address;
    uint8_t size;
    enum x86_operation operation;

    bool direct;       /* a branch whose target is in the instruction */
    uint8_t rip_field; /* the offset of a displacement from %rip, or 0 */
    uint64_t target;   /* of either */

    uint16_t reads, writes;                /* a bit for each x86_register */
    enum x86_register destination, source; /* the operands that are whole registers, as in mov */
    bool has_constant;
    int64_t constant;

    enum x86_register base; /* of the operand in memory */
    int64_t displacement;
    bool stores; /* that operand comes first */
};

/* False at the end of the code, and for bytes that capstone does not understand. */
bool x86_decode(const struct instruction_decoder *decoder, struct machine_code code, size_t offset,
                struct x86_instruction *instruction);

/* The next instruction does not run after this one. */
static inline bool x86_ends_flow(const struct x86_instruction *instruction)
{
    return instruction->operation == X86_JUMP || instruction->operation == X86_STOP;
}

/* Whether nothing but padding lies in `code` from `offset` up to `end`. */
bool x86_is_padding(const struct instruction_decoder *decoder, struct machine_code code,
                    size_t offset, size_t end);

/*
 * The stack frame, followed along a straight run of instructions from a function's entry.
 * Distances are in bytes below the caller's %rsp, which DWARF calls the CFA. 0 is "not known".
 */
struct x86_frame {
    int64_t stack;                  /* of %rsp */
    int64_t base;                   /* of %rbp, while that is the frame pointer */
    int64_t saved[X86_NO_REGISTER]; /* of the caller's values that were pushed */
};

#define X86_ENTRY_FRAME ((struct x86_frame){.stack = 8})

/* False once neither %rsp nor %rbp leads to the caller. */
bool x86_frame_step(struct x86_frame *frame, const struct x86_instruction *instruction);

/* Writes the DWARF instructions that turn one frame into the next, a step later; gives the size. */
size_t x86_frame_rules(const struct x86_frame *before, const struct x86_frame *after, uint8_t *out);

/* The members of `x86_arch`, which arch/arch.h describes. */
bool x86_decoder_open(struct instruction_decoder *decoder, struct error *error);
void x86_decoder_close(struct instruction_decoder *decoder);
bool x86_next_hint(struct machine_code code, unsigned kinds, struct code_hint *hint);
bool x86_branches_into(const struct instruction_decoder *decoder, struct machine_code code,
                       uint64_t address, size_t size);
bool x86_summarize(struct function_summary *summary, const struct instruction_decoder *decoder,
                   struct machine_code function);
const char *x86_plan_redirect(struct redirect *redirect, const struct instruction_decoder *decoder,
                              const struct function_code *function);
bool x86_write_jump(const struct redirect *redirect, uint64_t stub, uint8_t *out);
bool x86_write_stub(const struct redirect *redirect, uint64_t stub, uint64_t slot, uint8_t *out);
uint64_t x86_redirected_to(struct machine_code function);
extern const uint8_t X86_STUB_CIE[24];
extern const struct arch_far x86_far;

extern const struct arch x86_arch;

#endif
