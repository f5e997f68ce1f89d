/*
 * What a standalone file tells its loader: the code in it that unpacks the hooks library, and has
 * the dynamic loader open that. docs/formats.md has the layout.
 */
#ifndef CUPATCH_FORMAT_LOADER_H
#define CUPATCH_FORMAT_LOADER_H

#include <stdint.h>

/* Installed beside the hooks library. Its one section starts with a plan of zeros. */
#define LOADER_FILE "cupatch-loader"
#define LOADER_FILE_SECTION ".text"

/*
 * The hooks library is a row of LZ4 blocks, each after its size in 4 bytes. All but the last unpack
 * to PACKED_BLOCK bytes, and each may refer to the PACKED_HISTORY bytes before it.
 */
#define PACKED_BLOCK (128U << 10)
#define PACKED_HISTORY (64U << 10)

/* Addresses are the file's ELF virtual addresses. */
struct loader_plan {
    uint64_t address; /* of this plan */
    uint64_t state;
    uint64_t library, packed_size, library_size;
    uint64_t is_program;

    /* What the loader has taken the place of, and runs: a constructor, or 0; and DT_PREINIT_ARRAY.
     */
    uint64_t init;
    uint64_t preinit_array, preinit_size;
};

enum loader_phase {
    LOADER_NEW,
    LOADER_LOADING, /* it is opening the hooks library */
    LOADER_DONE,
};

struct loader_state {
    uint64_t phase;
    void (*announce)(void); /* the hooks library's __gmon_start__, once there is one */
};

#endif
