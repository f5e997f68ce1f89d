/*
 * A bounds-checked view of a cubin, of either ELF ABI version. cubin_open checks every table, so
 * nothing after it can fail. The bytes need no alignment, and must outlive the view.
 */
#ifndef CUPATCH_CUBIN_CUBIN_H
#define CUPATCH_CUBIN_CUBIN_H

#include <elf.h>

#include "base/buffer.h"

struct cubin {
    const char *bytes;
    size_t size;
    Elf64_Ehdr header;
    unsigned architecture; /* 90 for sm_90 */
    char suffix;           /* 'a' if it is for that GPU alone; else 0 */
    bool relocatable;      /* it has yet to be linked */
    size_t section_count;
    size_t section_names; /* this and the next two are section numbers */
    size_t symbols;
    size_t symbol_sections; /* 0 unless there are more than 65,279 sections */
    size_t symbol_count;
};

struct cubin_section {
    Elf64_Shdr header;
    const char *name;
    const char *bytes;
    size_t size; /* of `bytes`: 0 if it takes no room in the file */
};

struct cubin_symbol {
    Elf64_Sym entry;
    const char *name;
    size_t index;
    size_t section; /* 0 if it lies in none */
};

struct cubin_kernel {
    const char *name;
    size_t info; /* the section that describes it; 0 if there is none */
};

struct cubin_kernels ARRAY(struct cubin_kernel);

struct cubin_parameter {
    uint32_t offset;
    uint32_t size;
};

struct cubin_parameters ARRAY(struct cubin_parameter);

enum cubin_space {
    CUBIN_DEVICE,
    CUBIN_CONSTANT,
    CUBIN_MANAGED,
};

struct cubin_variable {
    const char *name;
    uint64_t size;
    enum cubin_space space;
};

bool cubin_open(struct cubin *cubin, const void *bytes, size_t size, struct error *error);

/* An index that is out of range gives an empty one, named "". */
struct cubin_section cubin_section(const struct cubin *cubin, size_t index);
struct cubin_symbol cubin_symbol(const struct cubin *cubin, size_t index);

/* Its index is 0 if there is none. */
struct cubin_symbol cubin_find_symbol(const struct cubin *cubin, const char *name);

/* Start `cursor` at 0. */
bool cubin_next_variable(const struct cubin *cubin, size_t *cursor,
                         struct cubin_variable *variable);

/* Each replaces the contents of `out`, and keeps the cubin's order. */
void cubin_kernels(const struct cubin *cubin, struct cubin_kernels *out);
void cubin_parameters(const struct cubin *cubin, const struct cubin_kernel *kernel,
                      struct cubin_parameters *out);

/* bind.c: points a linked cubin's uses of a variable at an address of the caller's choice. */

struct cubin_relocation {
    uint64_t offset;
    uint32_t type;
    uint32_t symbol;
    int64_t addend; /* 0 in a table that leaves addends in the relocated bytes */
};

/* 0 for a section that is no table of relocations. */
size_t cubin_relocation_count(const struct cubin_section *table);
struct cubin_relocation cubin_relocation(const struct cubin_section *table, size_t index);

/*
 * Edits `image` in place: writes the address wherever the driver would have written that of `name`,
 * in code, slots and initial values. A name that nothing uses is no error. After a failure, discard
 * the image. Views of it stay valid.
 */
bool cubin_bind(struct buffer *image, const char *name, uint64_t address, struct error *error);

/* needs.c: what a linked kernel needs in order to run, with everything that it calls. */

/* The stack of a kernel with recursion. The driver gives each thread the context's stack limit. */
#define CUBIN_STACK_UNKNOWN UINT32_MAX

/* So few registers fit any launch bounds, and cost no GPU any occupancy. */
#define CUBIN_HARMLESS_REGISTERS 32

/* The library behind dynamic parallelism, which a linked cubin reaches through imports. */
enum device_runtime {
    DEVICE_RUNTIME_NONE,
    DEVICE_RUNTIME_CDP1, /* the one that CUDA 12 replaced */
    DEVICE_RUNTIME_CDP2,
};

enum device_runtime cubin_device_runtime(const struct cubin *cubin);

struct cubin_needs {
    uint32_t registers;
    uint32_t stack;
};

bool cubin_needs(const struct cubin *cubin, const char *kernel, struct cubin_needs *needs,
                 struct error *error);

/* A callee saves the registers that it uses, so those are shared, while stacks add up. */
struct cubin_needs cubin_needs_nested(struct cubin_needs caller, struct cubin_needs callee);

/* detour.c: sends a linked cubin's calls of an import through a function that is copied in from
 * another cubin. No instruction changes: relocations and the call graph are pointed at the new
 * function, and each kernel that can reach it gets the registers, stack and imports that it then
 * needs. */

#define CUBIN_DETOURS 2

struct cubin_detours {
    const char *imports[CUBIN_DETOURS];
    const char *functions[CUBIN_DETOURS]; /* they may use imports and zeroed variables, no more */
    const struct cubin *source;           /* holds the functions */
    const struct cubin *callee;           /* what they call in the end, in a module of its own */
    struct cubin_needs needs;             /* of both together */
};

/* Replaces the contents of `out`. Fails, naming the kernel, where the registers do not fit. */
bool cubin_detour(const struct cubin *cubin, const struct cubin_detours *detours,
                  struct buffer *out, struct error *error);

#endif
