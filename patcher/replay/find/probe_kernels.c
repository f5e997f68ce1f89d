#include "replay/find/probe_kernels.h"

#include <stddef.h>

_Static_assert(sizeof(struct probe) == 808 && offsetof(struct probe, ranges) == 40
                   && sizeof(struct probe_range) == 24 && sizeof(union probe_result) == 32
                   && PROBE_THREADS == 256 && PROBE_TILE == 2048,
               "as in the kernels");

/* clang-format off */

/* Finds the thread block's range and result, and the warp's first tile. Words are aligned, so the
 * first and the last may have bytes to leave out. */
#define BEGIN(name)                                                                                \
    ".visible .entry " name "(.param .align 8 .b8 probe[808])\n"                                   \
    "{\n"                                                                                          \
    "    .reg .pred %p, %q, %in;\n"                                                                \
    "    .reg .u32 %block, %first, %end, %warp, %lane, %step, %t;\n"                               \
    "    .reg .u64 %entry, %result, %start, %stop, %base, %last, %tile, %stride, %at;\n"           \
    "    .reg .b64 %word, %head, %tail, %x, %y;\n"                                                 \
    "    mov.u32 %block, %ctaid.x;\n"                                                              \
    "    mov.u64 %entry, probe;\n"                                                                 \
    "    ld.param.u64 %result, [probe];\n"                                                         \
    "    mov.u32 %first, 0;\n"                                                                     \
    "next_range:\n"                                                                                \
    "    ld.param.u32 %end, [%entry+56];\n"                                                        \
    "    setp.ge.u32 %p, %block, %end;\n"                                                          \
    "    @%p add.u64 %entry, %entry, 24;\n"                                                        \
    "    @%p add.u64 %result, %result, 32;\n"                                                      \
    "    @%p mov.u32 %first, %end;\n"                                                              \
    "    @%p bra next_range;\n"                                                                    \
    "    ld.param.u64 %start, [%entry+40];\n"                                                      \
    "    ld.param.u64 %stop, [%entry+48];\n"                                                       \
    "    add.u64 %stop, %stop, %start;\n"                                                          \
    "    and.b64 %base, %start, -8;\n"                                                             \
    "    sub.u64 %last, %stop, 1;\n"                                                               \
    "    and.b64 %last, %last, -8;\n"                                                              \
    "    mov.b64 %x, -1;\n"                                                                        \
    "    cvt.u32.u64 %t, %start;\n"                                                                \
    "    and.b32 %t, %t, 7;\n"                                                                     \
    "    shl.b32 %t, %t, 3;\n"                                                                     \
    "    shl.b64 %head, %x, %t;\n"                                                                 \
    "    cvt.u32.u64 %t, %stop;\n"                                                                 \
    "    sub.u32 %t, 0, %t;\n"                                                                     \
    "    and.b32 %t, %t, 7;\n"                                                                     \
    "    shl.b32 %t, %t, 3;\n"                                                                     \
    "    shr.u64 %tail, %x, %t;\n"                                                                 \
    "    mov.u32 %t, %tid.x;\n"                                                                    \
    "    and.b32 %lane, %t, 31;\n"                                                                 \
    "    shr.u32 %warp, %t, 5;\n"                                                                  \
    "    sub.u32 %block, %block, %first;\n"                                                        \
    "    mad.lo.u32 %warp, %block, 8, %warp;\n"                                                    \
    "    mad.wide.u32 %tile, %warp, 2048, %base;\n"                                                \
    "    sub.u32 %t, %end, %first;\n"                                                              \
    "    mul.wide.u32 %stride, %t, 16384;\n"

#define LEVEL_SPAN(offset, size_offset)                                                            \
    "    ld.param.u64 %x, [probe+" #offset "];\n"                                                  \
    "    ld.param.u64 %y, [probe+" #size_offset "];\n"                                             \
    "    sub.u64 %x, %word, %x;\n"                                                                 \
    "    setp.lt.u64 %p, %x, %y;\n"                                                                \
    "    @%p mov.b64 %word, 1;\n"

/* Runs the second text for each `%word`, and the others around each tile. */
#define EACH_WORD(before_tile, on_word, after_tile)                                                \
    "next_tile:\n"                                                                                 \
    "    setp.ge.u64 %p, %tile, %stop;\n"                                                          \
    "    @%p bra done;\n"                                                                          \
    before_tile                                                                                    \
    "    mad.wide.u32 %at, %lane, 8, %tile;\n"                                                     \
    "    mov.u32 %step, 0;\n"                                                                      \
    "next_word:\n"                                                                                 \
    "    mov.b64 %word, 0;\n"                                                                      \
    "    setp.lt.u64 %in, %at, %stop;\n"                                                           \
    "    @%in ld.global.b64 %word, [%at];\n"                                                       \
    "    setp.eq.u64 %p, %at, %base;\n"                                                            \
    "    @%p and.b64 %word, %word, %head;\n"                                                       \
    "    setp.eq.u64 %p, %at, %last;\n"                                                            \
    "    @%p and.b64 %word, %word, %tail;\n"                                                       \
    LEVEL_SPAN(8, 16)                                                                              \
    LEVEL_SPAN(24, 32)                                                                             \
    on_word                                                                                        \
    "    add.u64 %at, %at, 256;\n"                                                                 \
    "    add.u32 %step, %step, 1;\n"                                                               \
    "    setp.lt.u32 %p, %step, 8;\n"                                                              \
    "    @%p bra next_word;\n"                                                                     \
    after_tile                                                                                     \
    "    add.u64 %tile, %tile, %stride;\n"                                                         \
    "    bra next_tile;\n"                                                                         \
    "done:\n"

/* Each word is mixed with its place, so the sum may be taken in any order. */
#define HASH_WORD                                                                                  \
    "    sub.u64 %x, %at, %base;\n"                                                                \
    "    mad.lo.u64 %x, %x, 0x9e3779b97f4a7c15, %word;\n"                                          \
    "    mul.lo.u64 %x, %x, 0xd6e8feb86659fd93;\n"                                                 \
    "    shr.u64 %y, %x, 32;\n"                                                                    \
    "    xor.b64 %x, %x, %y;\n"                                                                    \
    "    mul.lo.u64 %x, %x, 0xd6e8feb86659fd93;\n"                                                 \
    "    shr.u64 %y, %x, 32;\n"                                                                    \
    "    xor.b64 %x, %x, %y;\n"                                                                    \
    "    @%in add.u64 %sum, %sum, %x;\n"

#define ADD_LANE(distance)                                                                         \
    "    mov.b64 {%low, %high}, %sum;\n"                                                           \
    "    shfl.sync.down.b32 %low, %low, " #distance ", 31, -1;\n"                                  \
    "    shfl.sync.down.b32 %high, %high, " #distance ", 31, -1;\n"                                \
    "    mov.b64 %x, {%low, %high};\n"                                                             \
    "    add.u64 %sum, %sum, %x;\n"

/* 0x7f80 and 0x7f7f are the infinity and the largest number of bf16, which masks hold. */
#define COUNT_16(half, made)                                                                       \
    "    setp.eq.u32 %p, " half ", 0x7fff;\n"                                                      \
    "    @%p add.u32 " made ", " made ", 1;\n"                                                     \
    "    and.b32 %t, " half ", 0x7fff;\n"                                                          \
    "    setp.eq.u32 %q, %t, 0x7fc0;\n"                                                            \
    "    setp.eq.or.u32 %q, %t, 0x7e00, %q;\n"                                                     \
    "    @%q add.u32 %tile_literal, %tile_literal, 1;\n"                                           \
    "    or.pred %p, %p, %q;\n"                                                                    \
    "    setp.eq.or.u32 %p, %t, 0x7f80, %p;\n"                                                     \
    "    setp.eq.or.u32 %p, %t, 0x7f7f, %p;\n"                                                     \
    "    setp.gt.and.u32 %p, %t, 0x7c00, !%p;\n"                                                   \
    "    or.pred %odd_16, %odd_16, %p;\n"

#define COUNT_32(word)                                                                             \
    "    setp.eq.u32 %p, " word ", 0x7fffffff;\n"                                                  \
    "    setp.eq.or.u32 %p, " word ", 0xffc00000, %p;\n"                                           \
    "    @%p add.u32 %tile_32, %tile_32, 1;\n"                                                     \
    "    setp.eq.u32 %q, " word ", 0x7fc00000;\n"                                                  \
    "    @%q add.u32 %literal_wide, %literal_wide, 1;\n"                                           \
    "    or.pred %p, %p, %q;\n"                                                                    \
    "    and.b32 %t, " word ", 0x7fffffff;\n"                                                      \
    "    setp.gt.and.u32 %p, %t, 0x7f800000, !%p;\n"                                               \
    "    or.pred %odd_32, %odd_32, %p;\n"                                                          \
    "    and.b32 %half, " word ", 0xffff;\n"                                                       \
    COUNT_16("%half", "%tile_low")                                                                 \
    "    shr.u32 %half, " word ", 16;\n"                                                           \
    COUNT_16("%half", "%tile_high")

#define COUNT_WORD                                                                                 \
    "    setp.eq.u64 %p, %word, 0xfff8000000000000;\n"                                             \
    "    @%p add.u32 %made_64, %made_64, 1;\n"                                                     \
    "    setp.eq.u64 %p, %word, 0x7ff8000000000000;\n"                                             \
    "    @%p add.u32 %literal_wide, %literal_wide, 1;\n"                                           \
    "    mov.b64 {%low, %high}, %word;\n"                                                          \
    COUNT_32("%low")                                                                               \
    COUNT_32("%high")

#define CLEAR_TILE                                                                                 \
    "    mov.u32 %tile_low, 0;\n"                                                                  \
    "    mov.u32 %tile_high, 0;\n"                                                                 \
    "    mov.u32 %tile_literal, 0;\n"                                                              \
    "    mov.u32 %tile_32, 0;\n"                                                                   \
    "    setp.ne.u32 %odd_16, 0, 0;\n"                                                             \
    "    setp.ne.u32 %odd_32, 0, 0;\n"

#define COUNT_TILE                                                                                 \
    "    vote.sync.any.pred %p, %odd_16, -1;\n"                                                    \
    "    @%p mov.u32 %has_odd_16, 1;\n"                                                            \
    "    @!%p add.u32 %made_low, %made_low, %tile_low;\n"                                          \
    "    @!%p add.u32 %made_high, %made_high, %tile_high;\n"                                       \
    "    @!%p add.u32 %literal_16, %literal_16, %tile_literal;\n"                                  \
    "    vote.sync.any.pred %p, %odd_32, -1;\n"                                                    \
    "    @%p mov.u32 %has_odd_32, 1;\n"                                                            \
    "    @!%p add.u32 %made_32, %made_32, %tile_32;\n"

#define COUNTER(name)                                                                              \
    "    .reg .u32 " name ";\n"                                                                    \
    "    mov.u32 " name ", 0;\n"

#define ADD_COUNT(name, offset)                                                                    \
    "    setp.ne.u32 %p, " name ", 0;\n"                                                           \
    "    @%p red.global.add.u32 [%result+" #offset "], " name ";\n"

#define SET_FLAG(name, offset)                                                                     \
    "    setp.ne.and.u32 %p, " name ", 0, %q;\n"                                                   \
    "    @%p st.global.u32 [%result+" #offset "], " name ";\n"

const char probe_kernels[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    BEGIN(HASH_KERNEL)
    "    .reg .b64 %sum;\n"
    "    .reg .b32 %low, %high;\n"
    "    mov.b64 %sum, 0;\n"
    EACH_WORD("", HASH_WORD, "")
    ADD_LANE(16) ADD_LANE(8) ADD_LANE(4) ADD_LANE(2) ADD_LANE(1)
    "    setp.eq.u32 %q, %lane, 0;\n"
    "    setp.ne.and.u64 %p, %sum, 0, %q;\n"
    "    @%p red.global.add.u64 [%result], %sum;\n"
    "    ret;\n"
    "}\n"
    BEGIN(NAN_KERNEL)
    "    .reg .pred %odd_16, %odd_32;\n"
    "    .reg .b32 %low, %high, %half, %tile_low, %tile_high, %tile_literal, %tile_32;\n"
    COUNTER("%made_low") COUNTER("%made_high") COUNTER("%made_32") COUNTER("%made_64")
    COUNTER("%literal_16") COUNTER("%literal_wide") COUNTER("%has_odd_16") COUNTER("%has_odd_32")
    EACH_WORD(CLEAR_TILE, COUNT_WORD, COUNT_TILE)
    ADD_COUNT("%made_low", 0) ADD_COUNT("%made_high", 4) ADD_COUNT("%made_32", 8)
    ADD_COUNT("%made_64", 12) ADD_COUNT("%literal_16", 16) ADD_COUNT("%literal_wide", 20)
    "    setp.eq.u32 %q, %lane, 0;\n"
    SET_FLAG("%has_odd_16", 24) SET_FLAG("%has_odd_32", 28)
    "    ret;\n"
    "}\n";
/* clang-format on */
