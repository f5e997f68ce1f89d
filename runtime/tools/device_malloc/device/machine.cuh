/*
 * All that the allocator asks of the GPU. The rest of this folder is plain C, so a test runs it on
 * simulated warps. Everything here exists since sm_70 and PTX 6.3.
 */
#ifndef CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_MACHINE_CUH
#define CUPATCH_TOOLS_DEVICE_MALLOC_DEVICE_MACHINE_CUH

#include <stdint.h>
#include <stdlib.h>

#define DEVICE static __device__ __forceinline__

/*
 * A function that waits for an atomic, or loads past the cache, begins by yielding. That lets the
 * caller's other lanes run ahead, and CUDA's malloc then gets smaller groups, which costs it 15%.
 * So such code is kept out of line, and the usual path of `stats` has only bump, raise and peek.
 */
#define DEVICE_YIELDING static __device__ __noinline__

DEVICE uint32_t lane_id(void)
{
    uint32_t lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

/* Equal in the lanes that ask together, and likely to differ from any other answer. */
DEVICE uint32_t warp_noise(void)
{
    uint32_t processor, time;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(processor));
    asm volatile("mov.u32 %0, %%clock;" : "=r"(time));
    return processor << 24 ^ time;
}

/*
 * The own bit changes nothing, but hides from the compiler that this is the set of active lanes. It
 * would take that for the same in all lanes that run together, also after two groups have merged.
 */
#define warp_active() (__activemask() | 1U << lane_id())
#define warp_shuffle(lanes, value, lane) __shfl_sync(lanes, (unsigned long long)(value), lane)

/* Lanes that came in by another call may have caught up, and then they show in these
 * answers too. */
#define warp_ballot(lanes, vote) (__ballot_sync(lanes, vote) & (lanes))
#define warp_match(lanes, key) (__match_any_sync(lanes, (uint32_t)(key)) & (lanes))

#define count_bits(word) (uint32_t) __popc(word)
#define lowest_bit(word) (uint32_t)(__ffsll((long long)(word)) - 1)
#define highest_bit(word) (uint32_t)(31 - __clz(word))

#define original_malloc(size) malloc(size)
#define original_free(pointer) free(pointer)

#define fence() asm volatile("fence.acq_rel.gpu;" ::: "memory")
#define fence_to_host() __threadfence_system()

/* These go past the multiprocessor's own cache, which other multiprocessors do not update. */
#define DEFINE_ACCESS(bits, carrier, code)                                                         \
    DEVICE uint##bits##_t load##bits(const uint##bits##_t *word)                                   \
    {                                                                                              \
        carrier value;                                                                             \
        asm volatile("ld.relaxed.gpu.global.u" #bits " %0, [%1];"                                  \
                     : "=" code(value)                                                             \
                     : "l"(word)                                                                   \
                     : "memory");                                                                  \
        return (uint##bits##_t)value;                                                              \
    }                                                                                              \
    DEVICE void store##bits(uint##bits##_t *word, uint##bits##_t value)                            \
    {                                                                                              \
        asm volatile("st.relaxed.sys.global.u" #bits " [%0], %1;" ::"l"(word),                     \
                     code((carrier)value)                                                          \
                     : "memory");                                                                  \
    }

/* Each returns the value that it found. */
#define DEFINE_ATOMIC(name, operation, type, code)                                                 \
    DEVICE type name(type *word, type value)                                                       \
    {                                                                                              \
        type old;                                                                                  \
        asm volatile("atom.global." operation " %0, [%1], %2;"                                     \
                     : "=" code(old)                                                               \
                     : "l"(word), code(value)                                                      \
                     : "memory");                                                                  \
        return old;                                                                                \
    }

#define DEFINE_SWAP(bits, code)                                                                    \
    DEVICE uint##bits##_t swap_if##bits(uint##bits##_t *word, uint##bits##_t expected,             \
                                        uint##bits##_t value)                                      \
    {                                                                                              \
        uint##bits##_t old;                                                                        \
        asm volatile("atom.global.cas.b" #bits " %0, [%1], %2, %3;"                                \
                     : "=" code(old)                                                               \
                     : "l"(word), code(expected), code(value)                                      \
                     : "memory");                                                                  \
        return old;                                                                                \
    }

DEFINE_ACCESS(8, uint32_t, "r")
DEFINE_ACCESS(32, uint32_t, "r")
DEFINE_ACCESS(64, uint64_t, "l")
DEFINE_ATOMIC(add32, "add.u32", uint32_t, "r")
DEFINE_ATOMIC(add64, "add.u64", uint64_t, "l")
DEFINE_ATOMIC(or64, "or.b64", uint64_t, "l")
DEFINE_ATOMIC(and64, "and.b64", uint64_t, "l")
DEFINE_ATOMIC(exchange64, "exch.b64", uint64_t, "l")
DEFINE_SWAP(32, "r")
DEFINE_SWAP(64, "l")

#define bump64(word, amount)                                                                       \
    asm volatile("red.global.add.u64 [%0], %1;" ::"l"(word), "l"((uint64_t)(amount)) : "memory")
#define raise64(word, least)                                                                       \
    asm volatile("red.global.max.u64 [%0], %1;" ::"l"(word), "l"((uint64_t)(least)) : "memory")

/* The fence empties the cache. */
DEVICE uint64_t peek64(const uint64_t *word)
{
    uint64_t value;
    fence();
    asm volatile("ld.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

#endif
