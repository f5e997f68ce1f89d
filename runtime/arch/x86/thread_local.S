/*
 * Finds the library's thread-local variables. Opened late, it may find no room left at a fixed
 * distance from the thread pointer. A TLS descriptor lets the loader use such room if there is
 * any, and allocate for each thread if not.
 */
#include <cet.h>

#include "arch/x86/x86.h"

#define VECTORS (8 * 16)

    .bss
    .p2align 3
    .globl machine_thread_offset
    .hidden machine_thread_offset
machine_thread_offset:
    .zero 8

/*
 * Gives the distance from the thread pointer to the thread's state in %rax. The caller steps over
 * its red zone, and the return steps back. Only the flags and %xmm8 on are lost: the loader's
 * routine may call malloc, and before glibc 2.40 it then loses every vector register.
 */
    .text
    .p2align 4
    .globl machine_seek_thread
    .hidden machine_seek_thread
    .type machine_seek_thread, @function
machine_seek_thread:
    .cfi_startproc
    .cfi_def_cfa_offset RED_ZONE + 8
    .cfi_offset %rip, -(RED_ZONE + 8)
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    push %rcx
    sub $VECTORS, %rsp
    and $-16, %rsp
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movaps %xmm\n, 16 * \n(%rsp)
    .endr

    lea dispatch_thread_state@tlsdesc(%rip), %rax
    mov %rax, %rcx
    call *dispatch_thread_state@tlscall(%rax)

    /* A fixed distance is the descriptor's second word. In a program, the linker has put the
     * distance in place of the descriptor. */
    cmp %rax, %rcx
    je 1f
    cmp %rax, 8(%rcx)
    jne 2f
1:  mov %rax, machine_thread_offset(%rip)

2:  .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movaps 16 * \n(%rsp), %xmm\n
    .endr
    mov -8(%rbp), %rcx
    leave
    .cfi_def_cfa %rsp, RED_ZONE + 8
    .cfi_restore %rbp
    ret $RED_ZONE
    .cfi_endproc
    .size machine_seek_thread, . - machine_seek_thread

/*
 * The compiler calls this for every other thread-local variable, with its module and its place
 * there at %rdi. The loader's own takes the loader's lock on each thread's first call.
 */
    .p2align 5
    .globl __tls_get_addr
    .hidden __tls_get_addr
    .type __tls_get_addr, @function
__tls_get_addr:
    .cfi_startproc
    mov machine_thread_offset(%rip), %rax
    test %rax, %rax
    jz 2f
1:  add %fs:0, %rax
    sub $dispatch_thread_state@dtpoff, %rax
    add 8(%rdi), %rax
    ret
2:  sub $RED_ZONE, %rsp
    .cfi_adjust_cfa_offset RED_ZONE
    .byte CALL_OPCODE
    .cfi_adjust_cfa_offset -RED_ZONE
    .long machine_seek_thread - . - 4
    jmp 1b
    .cfi_endproc
    .size __tls_get_addr, . - __tls_get_addr

    .section .note.GNU-stack, "", @progbits
