/* The PTX in device/, as C strings. The built-in allocators' is empty in a build without nvcc. */
.macro embed name, file
    .globl \name
    .hidden \name
\name:
    .incbin "\file"
    .byte 0
.endm

    .section .rodata
    embed device_anchor_ptx, ANCHOR
    embed device_builtin_ptx, BUILTIN
    embed device_check_ptx, CHECK
    embed device_detours_ptx, DETOURS
    embed device_runtime_ptx, RUNTIME

    .section .note.GNU-stack, "", %progbits
