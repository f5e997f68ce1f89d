/*
 * The call path; machine.h says what each routine does. %r11 holds the link or gate. %rax and %r10
 * are free too, since no CUDA function is variadic. Calls and returns always pair up, and every
 * frame has unwind records, so debuggers, exceptions and shadow stacks work.
 */
#include <cet.h>

#include "arch/offsets.h"
#include "arch/x86/x86.h"

#define IN_FRAME(offset) (offset - FRAME_RBP)(%rbp)

/* A typed hook declares one parameter more than it is given, and may write to its place. */
#define SPARE 16

.macro FUNCTION name
    .p2align 6
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro END name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro OPEN_FRAME
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
.endm

.macro CLOSE_FRAME
    leave
    .cfi_def_cfa %rsp, 8
    .cfi_restore %rbp
.endm

.macro SAVE_INTEGERS base
    .set at, FRAME_INTEGERS
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    mov %\register, at(\base)
    .set at, at + 8
    .endr
.endm

/* The base may be %rsi. */
.macro LOAD_INTEGERS base
    .set at, FRAME_INTEGERS + 16
    .irp register, rdx, rcx, r8, r9
    mov at(\base), %\register
    .set at, at + 8
    .endr
    mov FRAME_INTEGERS(\base), %rdi
    mov FRAME_INTEGERS + 8(\base), %rsi
.endm

.macro SAVE_FLOATS base
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq %xmm\n, FRAME_FLOATS + 8 * \n(\base)
    .endr
.endm

.macro LOAD_FLOATS base
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq FRAME_FLOATS + 8 * \n(\base), %xmm\n
    .endr
.endm

.macro IF_FLOATS move, base
    cmpb $0, LINK_HAS_EXTRAS(%r11)
    je 3f
    \move \base
3:
.endm

/* The link's count of words is even, which keeps the stack aligned. */
.macro PUSH_STACK_ARGUMENTS first:vararg
    mov LINK_STACK_WORDS(%r11), %eax
    test %eax, %eax
    jz 2f
    lea \first, %r10
1:  pushq -8(%r10, %rax, 8)
    pushq -16(%r10, %rax, 8)
    sub $2, %eax
    jnz 1b
2:
.endm

/* Leaves the thread's offset in %rax and its current link in %r10. */
.macro LOAD_THREAD
    .if seeking
    sub $RED_ZONE, %rsp
    .cfi_adjust_cfa_offset RED_ZONE
    .byte CALL_OPCODE
    .cfi_adjust_cfa_offset -RED_ZONE
    .long machine_seek_thread - . - 4
    .else
    mov machine_thread_offset(%rip), %rax
    .endif
    mov %fs:THREAD_LINK(%rax), %r10
.endm

/* Follows LOAD_THREAD. Leaves the frame's address in %r10. The link is stored last, so that a
 * signal handler never finds one without the way back. */
.macro BEGIN_LINK
    .cfi_personality 0x1b, dispatch_unwind
    OPEN_FRAME
    push %r10
    pushq %fs:THREAD_FRAME(%rax)
    lea IN_FRAME(0), %r10
    mov %r10, %fs:THREAD_FRAME(%rax)
    mov %r11, %fs:THREAD_LINK(%rax)
.endm

.macro END_LINK
    .if seeking
    mov %rax, %rcx
    sub $RED_ZONE, %rsp
    call machine_seek_thread
    xchg %rax, %rcx
    .else
    mov machine_thread_offset(%rip), %rcx
    .endif
    mov IN_FRAME(FRAME_OUTER_LINK), %rsi
    mov IN_FRAME(FRAME_OUTER_FRAME), %rdi
    mov %rsi, %fs:THREAD_LINK(%rcx)
    mov %rdi, %fs:THREAD_FRAME(%rcx)
    CLOSE_FRAME
    ret
.endm

.macro RUN_light
    BEGIN_LINK
    sub $SPARE, %rsp
    call *LINK_CODE(%r11)
    END_LINK
.endm

.macro RUN_framed
    BEGIN_LINK
    mov %r10, %rsp
    SAVE_INTEGERS %rsp
    sub $SPARE, %rsp
    PUSH_STACK_ARGUMENTS IN_FRAME(FRAME_SIZE)
    call *LINK_CODE(%r11)
    END_LINK
.endm

.macro RUN_observed
    BEGIN_LINK
    mov %r10, %rsp
    SAVE_INTEGERS %rsp
    IF_FLOATS SAVE_FLOATS, %rsp
    mov %r11, %rdi
    mov %rsp, %rsi
    call *LINK_CODE(%r11)
    END_LINK
.endm

/*
 * Follows LOAD_THREAD. If the outermost hook ends in a tail call, nothing runs in its link again,
 * so the next link takes its frame over.
 */
.macro NEXT
    mov LINK_NEXT(%r10), %r11
    cmpb $0, LINK_LIGHT(%r11)
    je 9f
    lea outermost_return(%rip), %r10
    cmp %r10, (%rsp)
    jne 8f
    mov %r11, %fs:THREAD_LINK(%rax)
    jmp *LINK_CODE(%r11)
8:  mov %fs:THREAD_LINK(%rax), %r10
    RUN_light
9:  jmp *LINK_RUN(%r11)
.endm

.macro ENTER kind, name
FUNCTION \name
    LOAD_THREAD
    cmpl $0, LINK_FLOOR(%r10)
    jne reroute
    RUN_\kind
END \name
.endm

    .text
FUNCTION machine_call_on_stack
    OPEN_FRAME
    mov %rdx, %rsp
    call *%rsi
    CLOSE_FRAME
    ret
END machine_call_on_stack

    .globl machine_stubs
    .hidden machine_stubs
machine_stubs:

/* The commonest case has nothing to save: the thread is in no call. */
FUNCTION machine_fixed_enter_light
    .cfi_personality 0x1b, dispatch_unwind_outermost
    mov machine_thread_offset(%rip), %rax
    lea dispatch_idle(%rip), %r10
    cmp %r10, %fs:THREAD_LINK(%rax)
    jne enter_light_nested
    mov %rsp, %fs:THREAD_ENTRY(%rax)
    mov %r11, %fs:THREAD_LINK(%rax)
    push %r10
    .cfi_adjust_cfa_offset 8
    call *LINK_CODE(%r11)
outermost_return:
    mov machine_thread_offset(%rip), %rcx
    lea dispatch_idle(%rip), %rsi
    mov %rsi, %fs:THREAD_LINK(%rcx)
    pop %rsi
    .cfi_adjust_cfa_offset -8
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
    cmp %r11, LINK_PORT(%r10)
    jne machine_gate
    NEXT
END \prefix\()_port
.endm

.set seeking, 0
FORM machine_fixed, enter_light_nested
.set seeking, 1
FORM machine_seeking, machine_seeking_enter_light

FUNCTION machine_gate
    mov GATE_DECIDE(%r11), %rax
    jmp decide
reroute:
    lea dispatch_reroute(%rip), %rax
decide:
    OPEN_FRAME
    sub $FRAME_RBP, %rsp
    SAVE_INTEGERS %rsp
    SAVE_FLOATS %rsp
    mov %r11, %rdi
    mov %rsp, %rsi
    call *%rax
    mov %rdx, %r11
    LOAD_INTEGERS %rsp
    LOAD_FLOATS %rsp
    CLOSE_FRAME
    jmp *%rax
END machine_gate

.macro CALL_WITH_FRAME code
    OPEN_FRAME
    mov %rdi, %r11
    PUSH_STACK_ARGUMENTS FRAME_SIZE(%rsi)
    IF_FLOATS LOAD_FLOATS, %rsi
    LOAD_INTEGERS %rsi
    call *\code(%r11)
    CLOSE_FRAME
    ret
.endm

FUNCTION machine_call
    CALL_WITH_FRAME LINK_RUN
END machine_call

FUNCTION machine_call_last
    CALL_WITH_FRAME LINK_CODE
END machine_call_last

    .globl machine_stubs_end
    .hidden machine_stubs_end
machine_stubs_end:

/*
 * Assembled in advance, so that no memory is made executable at run time.
 *
 * A library such as UCX writes a jump of up to 14 bytes over the function that dlsym gave it, and
 * moves the instructions that were there. So a thunk starts with some that any such code can move.
 * UCX knows neither %rip-relative loads nor endbr64, which is why this library does not claim IBT.
 */
.macro THUNK place
    .rept 3
    mov $0, %eax
    .endr
    mov \place(%rip), %r11
    jmp *(%r11)
    .balign THUNK_SIZE, 0xcc
.endm

/* They have a section of their own, so that they do not part the code that start-up runs. */
    .section .thunks, "ax", @progbits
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

    .section .note.GNU-stack, "", @progbits
