/*
 * The call path; machine.h says what each routine does. x17 holds the link or gate, and x9 to x16
 * are free. Calls and returns always pair up, and every frame has a frame record and unwind
 * records, so debuggers, profilers and exceptions work.
 *
 * Every jump goes through x16, which a function's `bti c` accepts. No return address is signed
 * here, since an unwinder from before GCC 7 cannot pass a frame that has one.
 */
#include "arch/aarch64/aarch64.h"
#include "arch/offsets.h"

#define IN_FRAME(offset) [x29, offset - FRAME_X29]

/* A typed hook declares one parameter more than it is given, and may write to its place. */
#define SPARE 16

#define LIGHT_FRAME_SIZE (FRAME_SIZE - FRAME_RESULT)

.macro FUNCTION name
    .p2align 6
    .globl \name
    .hidden \name
    .type \name, %function
\name:
    .cfi_startproc
.endm

.macro END name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro ADDRESS register, symbol
    adrp \register, \symbol
    add \register, \register, :lo12:\symbol
.endm

.macro JUMP member
    ldr x16, [x17, \member]
    br x16
.endm

.macro CALL member
    ldr x16, [x17, \member]
    blr x16
.endm

/* `size` counts the frame record, which lies at the top. */
.macro OPEN_FRAME size
    sub sp, sp, \size
    .cfi_def_cfa_offset \size
    stp x29, x30, [sp, \size - 16]
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    add x29, sp, \size - 16
    .cfi_def_cfa x29, 16
.endm

.macro CLOSE_FRAME
    mov sp, x29
    .cfi_def_cfa_register sp
    ldp x29, x30, [sp], 16
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
.endm

/* `pair` is stp or ldp. The base may be x1. */
.macro INTEGERS pair, base
    \pair x6, x7, [\base, FRAME_INTEGERS + 48]
    \pair x4, x5, [\base, FRAME_INTEGERS + 32]
    \pair x2, x3, [\base, FRAME_INTEGERS + 16]
    \pair x0, x1, [\base, FRAME_INTEGERS]
.endm

.macro EXTRAS pair, single, base
    \pair d0, d1, [\base, FRAME_FLOATS]
    \pair d2, d3, [\base, FRAME_FLOATS + 16]
    \pair d4, d5, [\base, FRAME_FLOATS + 32]
    \pair d6, d7, [\base, FRAME_FLOATS + 48]
    \single x8, [\base, FRAME_RESULT]
.endm

.macro PASSING register
    ldr \register, [x17, LINK_BINDING]
    add \register, \register, BINDING_PASSING
.endm

/* To the frame at x12. */
.macro SAVE_ARGUMENTS
    INTEGERS stp, x12
    ldrb w10, [x17, LINK_HAS_EXTRAS]
    cbz w10, 3f
    bl machine_save_extras
3:
.endm

/* From the frame at `base`. The link's count of words is even, which keeps the stack aligned. */
.macro PUSH_STACK_ARGUMENTS base
    ldr w10, [x17, LINK_STACK_WORDS]
    cbz w10, 2f
1:  add x11, \base, x10, lsl 3
    ldp x13, x14, [x11, FRAME_SIZE - 16]
    stp x13, x14, [sp, -16]!
    sub w10, w10, 2
    cbnz w10, 1b
2:
.endm

/* Leaves the thread's state in x9, its current link in x10 and its frame in x11. */
.macro LOAD_THREAD
    .if seeking
    str x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -16
    bl machine_seek_thread
    ldr x30, [sp], 16
    .cfi_def_cfa_offset 0
    .cfi_restore x30
    .else
    adrp x9, machine_thread_offset
    ldr x9, [x9, :lo12:machine_thread_offset]
    .endif
    mrs x10, tpidr_el0
    add x9, x9, x10
    ldp x10, x11, [x9, THREAD_LINK]
.endm

/* Follows LOAD_THREAD. Leaves the frame's address in x12. The link is stored last, so that a signal
 * handler never finds one without the way back. */
.macro BEGIN_LINK size
    .cfi_personality 0x1b, dispatch_unwind
    OPEN_FRAME \size
    stp x10, x11, IN_FRAME(FRAME_OUTER_LINK)
    stur x9, IN_FRAME(FRAME_THREAD)
    sub x12, x29, FRAME_X29
    stp x17, x12, [x9, THREAD_LINK]
.endm

.macro END_LINK
    ldur x9, IN_FRAME(FRAME_THREAD)
    ldp x10, x11, IN_FRAME(FRAME_OUTER_LINK)
    stp x10, x11, [x9, THREAD_LINK]
    CLOSE_FRAME
    ret
.endm

.macro RUN_light
    BEGIN_LINK (LIGHT_FRAME_SIZE + SPARE)
    CALL LINK_CODE
    END_LINK
.endm

.macro RUN_framed
    BEGIN_LINK (FRAME_SIZE + SPARE)
    SAVE_ARGUMENTS
    PUSH_STACK_ARGUMENTS x12
    CALL LINK_CODE
    END_LINK
.endm

.macro RUN_observed
    BEGIN_LINK FRAME_SIZE
    SAVE_ARGUMENTS
    mov x0, x17
    mov x1, x12
    CALL LINK_CODE
    END_LINK
.endm

/*
 * Follows LOAD_THREAD. If the outermost hook ends in a tail call, nothing runs in its link again,
 * so the next link takes its frame over.
 */
.macro NEXT
    ldr x17, [x10, LINK_NEXT]
    ldrb w12, [x17, LINK_LIGHT]
    cbz w12, 9f
    adr x12, outermost_return
    cmp x12, x30
    b.ne 8f
    str x17, [x9, THREAD_LINK]
    JUMP LINK_CODE
8:  RUN_light
9:  JUMP LINK_RUN
.endm

.macro ENTER kind, name
FUNCTION \name
    LOAD_THREAD
    ldr w12, [x10, LINK_FLOOR]
    cbnz w12, reroute
    RUN_\kind
END \name
.endm

    .text
FUNCTION machine_call_on_stack
    OPEN_FRAME 16
    mov sp, x2
    blr x1
    CLOSE_FRAME
    ret
END machine_call_on_stack

/* Completes the frame at x12, and keeps that, the link and the arguments in their registers. */
FUNCTION machine_save_extras
    OPEN_FRAME 32
    stp x12, x17, [sp]
    EXTRAS stp, str, x12
    PASSING x0
    mov x1, x12
    bl machine_copy_structs
    ldp x12, x17, [sp]
    EXTRAS ldp, ldr, x12
    INTEGERS ldp, x12
    CLOSE_FRAME
    ret
END machine_save_extras

    .globl machine_stubs
    .hidden machine_stubs
machine_stubs:

.set seeking, 0

/* The commonest case has little to save: the thread is in no call. */
FUNCTION machine_fixed_enter_light
    .cfi_personality 0x1b, dispatch_unwind_outermost
    LOAD_THREAD
    ADDRESS x12, dispatch_idle
    cmp x10, x12
    b.ne enter_light_nested
    OPEN_FRAME (32 + SPARE)
    stp x9, x10, [x29, -16]
    add x12, x29, 8
    str x12, [x9, THREAD_ENTRY]
    str x17, [x9, THREAD_LINK]
    CALL LINK_CODE
outermost_return:
    ldp x9, x10, [x29, -16]
    str x10, [x9, THREAD_LINK]
    CLOSE_FRAME
    ret
END machine_fixed_enter_light

.macro RUN kind, name
FUNCTION \name
    LOAD_THREAD
    RUN_\kind
END \name
.endm

.macro FORM prefix, enter_light
ENTER light, \enter_light
ENTER framed, \prefix\()_enter_framed
ENTER observed, \prefix\()_enter_observed
RUN light, \prefix\()_run_light
RUN framed, \prefix\()_run_framed
RUN observed, \prefix\()_run_observed

FUNCTION \prefix\()_next
    LOAD_THREAD
    NEXT
END \prefix\()_next

FUNCTION \prefix\()_port
    LOAD_THREAD
    ldr x12, [x10, LINK_PORT]
    cmp x12, x17
    b.ne machine_gate
    NEXT
END \prefix\()_port
.endm

FORM machine_fixed, enter_light_nested
.set seeking, 1
FORM machine_seeking, machine_seeking_enter_light

FUNCTION machine_gate
    ldr x16, [x17, GATE_DECIDE]
    b decide
reroute:
    ADDRESS x16, dispatch_reroute
decide:
    OPEN_FRAME FRAME_SIZE
    INTEGERS stp, sp
    EXTRAS stp, str, sp
    mov x0, x17
    mov x1, sp
    blr x16
    mov x16, x0
    mov x17, x1
    EXTRAS ldp, ldr, sp
    INTEGERS ldp, sp
    CLOSE_FRAME
    br x16
END machine_gate

/* x17 is the link, x1 the frame and x16 the code. */
.macro CALL_WITH_FRAME
    OPEN_FRAME 16
    PUSH_STACK_ARGUMENTS x1
    INTEGERS ldp, x1
    blr x16
    CLOSE_FRAME
    ret
.endm

.macro CALL_MEMBER name, member
FUNCTION \name
    mov x17, x0
    ldr x16, [x17, \member]
    ldrb w10, [x17, LINK_HAS_EXTRAS]
    cbnz w10, 4f
    CALL_WITH_FRAME
4:  mov x2, x16
    PASSING x3
    b machine_call_with_extras
END \name
.endm

CALL_MEMBER machine_call, LINK_RUN
CALL_MEMBER machine_call_last, LINK_CODE

FUNCTION machine_call_code
    mov x17, x0
    mov x16, x2
    EXTRAS ldp, ldr, x1
    CALL_WITH_FRAME
END machine_call_code

    .globl machine_stubs_end
    .hidden machine_stubs_end
machine_stubs_end:

/*
 * Assembled in advance, so that no memory is made executable at run time.
 *
 * A library such as UCX writes a jump of 16 bytes over the function that dlsym gave it, moves the
 * instructions that were there, and jumps back to the fifth. So a thunk starts with four that any
 * such code can move. UCX does not know `bti`, which is why this library does not claim BTI. The
 * loader guards each DSO's pages by itself, so the others stay guarded.
 *
 * A jump orders no loads. So the slot may still read as empty to a thread that has just been given
 * the thunk, and only `ldar` makes that thread see all that was stored before the slot.
 */
.macro THUNK place
    .rept THUNK_COMMON / 4
    mov x16, 0
    .endr
    adrp x16, \place
1:  ldr x17, [x16, :lo12:\place]
    cbz x17, 1b
    ldar x16, [x17]
    br x16
    brk 0
.endm

/* They have a section of their own, so that they do not part the code that start-up runs. */
    .section .thunks, "ax", %progbits
FUNCTION machine_thunks
    .set slot, 0
    .rept THUNK_COUNT
    THUNK machine_thunk_slots+slot
    .set slot, slot + 8
    .endr
END machine_thunks

/* What a thunk is compared with and restored from. It is never run. */
FUNCTION machine_thunk_pattern
    THUNK machine_thunk_slots
END machine_thunk_pattern

    .section .note.GNU-stack, "", %progbits
