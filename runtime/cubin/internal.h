/* What only the files of cubin/ need to know about cubins and PTX. */
#ifndef CUPATCH_CUBIN_INTERNAL_H
#define CUPATCH_CUBIN_INTERNAL_H

#include "cubin/contents.h"

/* cubin.c */

/* The part of a code section's sh_info that is its symbol. Before sm_90, registers lie above. */
#define CUBIN_FUNCTION_OF_CODE 0xffffffU

enum cubin_section_type {
    CUBIN_INFO = SHT_LOPROC,
    CUBIN_CALL_GRAPH = SHT_LOPROC + 1,
};

enum cubin_record_form {
    CUBIN_RECORD_BYTE = 2,
    CUBIN_RECORD_SIZED = 4,
};

/* The records of CUBIN_INFO sections that cupatch reads. */
enum cubin_attribute {
    CUBIN_MAX_THREADS = 0x05,
    CUBIN_IMPORTS = 0x0f,
    CUBIN_EXACT_THREADS = 0x10,
    CUBIN_FRAME_SIZE = 0x11,
    CUBIN_STACK_SIZE = 0x12,
    CUBIN_PARAMETER = 0x17,
    CUBIN_MAX_REGISTERS = 0x1b,
    CUBIN_REGISTERS = 0x2f,
    CUBIN_WIDE_PARAMETER = 0x45,
};

struct cubin_record {
    enum cubin_attribute attribute;
    const char *bytes; /* its value */
    size_t size;
};

/* Whether it leaves that function, such as malloc, for the driver to supply. */
bool cubin_imports(const struct cubin *cubin, const char *name);

bool cubin_is_kernel(const struct cubin_symbol *symbol);

/* Start `cursor` at 0. */
bool cubin_next_record(const struct cubin_section *info, size_t *cursor,
                       struct cubin_record *record);

/* A 32-bit word of a record's value; 0 beyond its end. */
uint32_t cubin_word(const struct cubin_record *record, size_t index);

/* The function that a CUBIN_INFO section describes; index 0 for the one about them all. */
struct cubin_symbol cubin_described(const struct cubin *cubin, const struct cubin_section *info);

/* bind.c */

size_t cubin_relocation_size(const struct cubin_section *table);

/*
 * Cubins for sm_100 and later hold their code a second time, in a form that the driver may
 * translate anew. It would know nothing of an edit, so every edit drops these sections.
 */
bool cubin_is_second_copy(const struct cubin_section *section);

/* loaded_image.c */

#define WRAPPER_MAGIC 0x466243b1U
#define WRAPPER_WITH_PARTS 2

/* What nvcc puts in front of a fatbin. */
struct fatbin_wrapper {
    uint32_t magic;
    uint32_t version;
    const char *fatbin;
    const char *const *parts; /* ends with NULL */
};

/* needs.c */

/* The most registers that leave the kernel's launch bounds, and every launch of it, as they are. */
uint32_t cubin_register_room(const struct cubin_section *info, uint32_t registers);

/* Whether the kernel that `info` describes can reach that import, through other functions too. */
bool cubin_reaches(const struct cubin *cubin, const struct cubin_section *info, const char *import);

/* ptx.c */

/* Gives a word, a quoted string or one other character. Comments are passed over. */
bool ptx_next_token(struct ptx_text *rest, struct ptx_text *token);

/* Whether `name` is one of the text's tokens. */
bool ptx_mentions(struct ptx_text text, struct ptx_text name);

/* The same, and line information is passed over too. */
bool ptx_next_code_token(struct ptx_text *rest, struct ptx_text *token);

/* A key for a map: equal for equal texts, and never 0. */
uintptr_t ptx_key(struct ptx_text text);

/* Replaces the contents of `out`. `head` is the text between a kernel's name and its body. */
void ptx_parameters(struct ptx_text head, struct cubin_parameters *out);

/* The path in the first .file line; its size is 0 if there is none. */
struct ptx_text ptx_first_file(struct ptx_text ptx);

/* 90 and 'a' for sm_90a. False if it does not begin as PTX does. */
bool ptx_target(const char *text, size_t size, unsigned *architecture, char *suffix);

/* Whether it leaves that function, such as malloc, for the driver to supply. */
bool ptx_imports(const char *text, size_t size, const char *name);

/* draft.c: a cubin that can grow. Sections and symbols keep their numbers, and what is not
 * edited keeps its place in the file. As with a buffer, a lack of memory shows only at the end. */

struct draft_section {
    Elf64_Shdr header;
    struct buffer bytes;
    bool edited;
};

struct cubin_draft {
    const struct cubin *original;
    struct ARRAY(struct draft_section) sections;
};

/* Free the draft also after a failure. */
bool draft_open(struct cubin_draft *draft, const struct cubin *original, struct error *error);
void draft_free(struct cubin_draft *draft);

/* A section's contents, to change at will. The pointer lasts until a section is added. */
struct buffer *draft_edit(struct cubin_draft *draft, size_t section);

/* The first original section of that name; 0 if there is none. */
size_t draft_find_section(const struct cubin_draft *draft, const char *name);

/* Each returns the new one's number. The section starts empty, and is 0 without memory. */
size_t draft_add_section(struct cubin_draft *draft, const char *name, Elf64_Shdr header);
uint32_t draft_add_symbol(struct cubin_draft *draft, const char *name, Elf64_Sym entry);

/* Replaces the contents of `out`. */
bool draft_write(struct cubin_draft *draft, struct buffer *out, struct error *error);

#endif
