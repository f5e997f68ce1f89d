/* The kernel that CUPATCH_WATCH puts after each node of a graph. GPU times leave it out. */
#ifndef CUPATCH_CUDA_MARK_KERNEL_H
#define CUPATCH_CUDA_MARK_KERNEL_H

#define MARK_KERNEL "cupatch_mark"

/* (uint32_t *word, uint32_t value) */
#define MARK_KERNEL_PTX                                                                            \
    ".version 6.0\n.target sm_50\n.address_size 64\n"                                              \
    ".visible .entry " MARK_KERNEL "(.param .u64 word, .param .u32 value)\n"                       \
    "{\n"                                                                                          \
    "    .reg .u64 address;\n"                                                                     \
    "    .reg .u32 number;\n"                                                                      \
    "    ld.param.u64 address, [word];\n"                                                          \
    "    ld.param.u32 number, [value];\n"                                                          \
    "    st.volatile.global.u32 [address], number;\n"                                              \
    "    ret;\n"                                                                                   \
    "}\n"

#endif
