#include "arch/x86/x86.h"

#include "base/buffer.h"

static const enum x86_register ARGUMENTS[] = {X86_RDI, X86_RSI, X86_RDX, X86_RCX, X86_R8, X86_R9};

#define MAX_STACK_ARGUMENTS 32

static void note_argument(struct function_summary *summary, size_t position)
{
    if (position > summary->arguments)
        summary->arguments = (unsigned)position;
}

static void note_stack_argument(struct function_summary *summary, const struct x86_frame *frame,
                                const struct x86_instruction *instruction)
{
    int64_t depth = 0;
    if (instruction->base == X86_RSP)
        depth = frame->stack;
    else if (instruction->base == X86_RBP)
        depth = frame->base;
    int64_t offset = instruction->displacement - depth;
    if (depth && offset >= 0 && offset / X86_WORD < MAX_STACK_ARGUMENTS)
        note_argument(summary, COUNT_OF(ARGUMENTS) + 1 + (size_t)offset / X86_WORD);
}

static void note_effects(struct function_summary *summary, struct machine_code function,
                         const struct x86_instruction *instruction)
{
    if (instruction->direct && instruction->target - function.address >= function.size
        && summary->callee_count < MAX_SUMMARIZED)
        summary->callees[summary->callee_count++] = instruction->target;
    summary->indirect_calls += instruction->operation == X86_CALL && !instruction->direct;

    bool through_pointer = instruction->stores && instruction->displacement == 0
                        && instruction->base != X86_RSP && instruction->base != X86_NO_REGISTER;
    if (instruction->operation == X86_MOVE && instruction->has_constant && through_pointer
        && summary->stored_count < MAX_SUMMARIZED)
        summary->stored[summary->stored_count++] = instruction->constant;
}

bool x86_summarize(struct function_summary *summary, const struct instruction_decoder *decoder,
                   struct machine_code function)
{
    *summary = (struct function_summary){0};
    struct x86_frame frame = X86_ENTRY_FRAME;
    unsigned untouched = ~0U; /* the registers that still hold what the caller put there */
    struct x86_instruction instruction;
    for (size_t offset = 0; offset < function.size; offset += instruction.size) {
        if (!x86_decode(decoder, function, offset, &instruction))
            return false;
        for (size_t i = 0; i < COUNT_OF(ARGUMENTS); i++)
            if ((instruction.reads & untouched) >> ARGUMENTS[i] & 1)
                note_argument(summary, i + 1);
        note_stack_argument(summary, &frame, &instruction);
        note_effects(summary, function, &instruction);

        untouched &= instruction.operation == X86_CALL ? 0 : ~(unsigned)instruction.writes;
        x86_frame_step(&frame, &instruction);
        if (x86_ends_flow(&instruction)) {
            /* What follows is reached from elsewhere, in a state that is not known. */
            frame = (struct x86_frame){0};
            untouched = 0;
        }
    }
    return true;
}
