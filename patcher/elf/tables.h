/* The tables that the loader and the unwinder read: symbols, relocations and functions. */
#ifndef CUPATCH_ELF_TABLES_H
#define CUPATCH_ELF_TABLES_H

#include "elf/image.h"

/* symbols.c: the dynamic symbol table, found as the loader finds it. */

/* A walk through the table, which releases pages as it goes. Empty if it is absent or damaged. */
struct elf_symbols {
    Elf64_Sym symbol; /* the one that the walk has come to, */
    const char *name; /* and its name; "" if it has none */

    const struct elf_image *image;
    const uint8_t *rows;
    size_t count, next;
    const char *strings;
    uint64_t strings_size; /* the last of them is a NUL */
};

struct elf_symbols elf_symbols(const struct elf_image *image);
bool elf_next_symbol(struct elf_symbols *walk);

/* Each walks the whole table. */
bool elf_imports(const struct elf_image *image, const char *name);
bool elf_defines(const struct elf_image *image, const char *name);

/* relocations.c: the dynamic relocations, which the loader applies to a file's pointers. */

/* A walk through DT_RELA, then DT_JMPREL, which releases pages as it goes. */
struct elf_relocations {
    const struct elf_image *image;
    struct elf_relocation_rows {
        const uint8_t *next;
        size_t left;
    } tables[2];
};

/* Skips the relative ones that DT_RELACOUNT announces, which are most. */
struct elf_relocations elf_symbol_relocations(const struct elf_image *image);

bool elf_next_relocation(struct elf_relocations *walk, Elf64_Rela *row);

/*
 * The address in this file that the pointer at `slot` holds once loaded: by a relative relocation,
 * by DT_RELR, or as it stands in a program that is not position-independent. False if it is none
 * of those. A binary search where the linker announced sorted relocations, as all do by default.
 */
bool elf_pointer_at(const struct elf_image *image, uint64_t slot, uint64_t *target);

/* Where the file keeps that address: in the relocation's addend, or else in the slot. */
const void *elf_pointer_source(const struct elf_image *image, uint64_t slot);

/* functions.c: function bounds, from the unwinder's index in .eh_frame_hdr, which survives
 * strip. */

/* Sorted by address. Empty if the index is absent or damaged. */
struct elf_functions {
    const struct elf_image *image;
    uint64_t base;   /* the address of .eh_frame_hdr */
    uint64_t frames; /* the address of .eh_frame */
    const uint8_t *rows;
    size_t count;
};

/* A row of the index; both are relative to `base`. */
struct elf_function_row {
    int32_t start;
    int32_t record;
};

struct elf_function {
    uint64_t address;
    uint64_t size;
    uint64_t record; /* the address of its FDE */
};

struct elf_functions elf_functions(const struct elf_image *image);

/* Reads the index alone. `index` must be below the count. */
uint64_t elf_function_start(const struct elf_functions *functions, size_t index);

/* The last function that starts at or before `address`; the count if there is none. */
size_t elf_function_index(const struct elf_functions *functions, uint64_t address);

/* Reads the function's record too. False past the end, or if the record is damaged. */
bool elf_function(const struct elf_functions *functions, size_t index,
                  struct elf_function *function);

/* The function that holds `address`. */
bool elf_function_at(const struct elf_functions *functions, uint64_t address,
                     struct elf_function *function);

/* The unwinder's tables as every linker writes them. */

/* Version 1; `frames` is pcrel|sdata4, `count` is udata4, and the rows are datarel|sdata4. */
#define FRAME_INDEX_FORMAT "\x01\x1b\x03\x3b"

/* The head of .eh_frame_hdr. */
struct frame_index {
    uint8_t format[4];
    int32_t frames;
    uint32_t count;
};

/* The head of an FDE whose addresses are pcrel|sdata4. */
struct frame_record {
    uint32_t length; /* of what follows this field */
    uint32_t common; /* how far before this field its CIE starts */
    int32_t start;
    uint32_t size;
};

#endif
