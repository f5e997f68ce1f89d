#include "tools/memcheck/edge_kernel.h"

#include <stddef.h>

_Static_assert(sizeof(struct check_arguments) == 40 && offsetof(struct check_arguments, state) == 24
                   && sizeof(struct check_report) == 40 && sizeof(struct edge_head) == 32
                   && CHECK_THREADS == 256 && MAILBOX_REPORTS == 4096 && GUARD_BYTE == 0xa5
                   && EDGE_SIZE_SHIFT == 54 && EDGE_LIVES == 0x38000000000000,
               "as in the kernel");

/* clang-format off */

/* Leaves the bits that differ from the pattern, in those bytes of a word that are the edge's. */
#define COMPARE(word, place)                                                                       \
    "    sub.s64 %x, %start, " place ";\n"                                                         \
    "    max.s64 %x, %x, 0;\n"                                                                     \
    "    cvt.u32.u64 %t, %x;\n"                                                                    \
    "    shl.b32 %t, %t, 3;\n"                                                                     \
    "    shl.b64 %x, %ones, %t;\n"                                                                 \
    "    xor.b64 " word ", " word ", 0xa5a5a5a5a5a5a5a5;\n"                                        \
    "    and.b64 " word ", " word ", %x;\n"

/* Puts those bits right, and no others: the word may have bytes of the program's. */
#define MEND(word, place)                                                                          \
    "    setp.ne.u64 %p, " word ", 0;\n"                                                           \
    "    and.b64 %x, " word ", 0xa5a5a5a5a5a5a5a5;\n"                                              \
    "    @%p red.global.or.b64 [" place "], %x;\n"                                                 \
    "    and.b64 %x, " word ", 0x5a5a5a5a5a5a5a5a;\n"                                              \
    "    not.b64 %x, %x;\n"                                                                        \
    "    @%p red.global.and.b64 [" place "], %x;\n"

/* A warp takes an edge, and a lane 16 bytes of it. */
const char edge_kernel[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry " EDGE_KERNEL "(.param .align 8 .b8 check[40])\n"
    "{\n"
    "    .reg .pred %p;\n"
    "    .reg .b32 %t, %u, %lane, %index, %count, %stride, %votes;\n"
    "    .reg .b64 %state, %entry, %edge, %start, %end, %at, %next, %low, %high, %ones, %x;\n"
    "    mov.u32 %t, %tid.x;\n"
    "    mov.u32 %u, %ctaid.x;\n"
    "    mad.lo.u32 %t, %u, 256, %t;\n"
    "    ld.param.u64 %x, [check];\n"
    "    ld.param.u32 %u, [check+8];\n"
    "    setp.ne.u64 %p, %x, 0;\n"
    "    setp.eq.and.u32 %p, %t, 0, %p;\n"
    "    @%p st.volatile.global.u32 [%x], %u;\n"
    "    and.b32 %lane, %t, 31;\n"
    "    shr.u32 %index, %t, 5;\n"
    "    mov.u32 %stride, %nctaid.x;\n"
    "    shl.b32 %stride, %stride, 3;\n"
    "    mov.b64 %ones, -1;\n"
    "    ld.param.u64 %state, [check+24];\n"
    "    ld.param.u32 %count, [check+32];\n"
    "    setp.eq.u32 %p, %count, 0;\n"
    "    @%p ld.global.u32 %count, [%state];\n"
    "next_edge:\n"
    "    setp.ge.u32 %p, %index, %count;\n"
    "    @%p bra done;\n"
    "    ld.param.u32 %t, [check+36];\n"
    "    add.u32 %t, %t, %index;\n"
    "    add.u32 %index, %index, %stride;\n"
    "    mad.wide.u32 %entry, %t, 8, %state;\n"
    "    ld.global.u64 %edge, [%entry+32];\n"
    "    and.b64 %start, %edge, 0x7ffffffffffff;\n"
    "    shr.u64 %end, %edge, 54;\n"
    "    add.u64 %end, %end, %start;\n"
    "    and.b64 %at, %start, -16;\n"
    "    mad.wide.u32 %at, %lane, 16, %at;\n"
    "    add.u64 %next, %at, 8;\n"
    "    mov.b64 %low, 0xa5a5a5a5a5a5a5a5;\n"
    "    mov.b64 %high, 0xa5a5a5a5a5a5a5a5;\n"
    "    setp.lt.u64 %p, %at, %end;\n"
    "    @%p ld.global.v2.b64 {%low, %high}, [%at];\n"
    COMPARE("%low", "%at")
    COMPARE("%high", "%next")
    MEND("%low", "%at")
    MEND("%high", "%next")
    "    setp.eq.u64 %p, %low, 0;\n"
    "    @%p mov.b64 %low, %high;\n"
    "    @%p mov.b64 %at, %next;\n"
    "    setp.ne.u64 %p, %low, 0;\n"
    "    vote.sync.ballot.b32 %votes, %p, -1;\n"
    "    brev.b32 %votes, %votes;\n"
    "    clz.b32 %votes, %votes;\n"
    "    setp.ne.u32 %p, %votes, %lane;\n"
    "    @%p bra next_edge;\n"
    "    and.b64 %x, %edge, 0x38000000000000;\n"
    "    setp.eq.u64 %p, %x, 0;\n"
    "    sub.u64 %x, %edge, 0x8000000000000;\n"
    "    @%p mov.b64 %x, 0;\n"
    "    atom.global.cas.b64 %x, [%entry+32], %edge, %x;\n"
    "    setp.ne.u64 %p, %x, %edge;\n"
    "    @%p bra next_edge;\n"
    "    atom.global.add.u32 %u, [%state+8], 1;\n"
    "    setp.ge.u32 %p, %u, 4096;\n"
    "    @%p bra next_edge;\n"
    "    brev.b64 %low, %low;\n"
    "    clz.b64 %t, %low;\n"
    "    shr.u32 %t, %t, 3;\n"
    "    mad.wide.u32 %at, %t, 1, %at;\n"
    "    ld.global.u64 %entry, [%state+16];\n"
    "    mad.wide.u32 %entry, %u, 40, %entry;\n"
    "    ld.param.u64 %x, [check+16];\n"
    "    st.volatile.global.u64 [%entry+8], %x;\n"
    "    ld.param.u32 %t, [check+12];\n"
    "    st.volatile.global.u32 [%entry+16], %t;\n"
    "    membar.sys;\n"
    "    st.volatile.global.u64 [%entry], %at;\n"
    "    membar.sys;\n"
    "    bra next_edge;\n"
    "done:\n"
    "    ret;\n"
    "}\n";

/* clang-format on */
