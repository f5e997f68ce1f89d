/*
 * The rules by which a file's kernels stand in for a program's. Swapping and `replay --kernel` both
 * follow them: how the file is compiled, which kernels it replaces, and which variables it shares.
 */
#ifndef CUPATCH_CUDA_REPLACE_REPLACE_H
#define CUPATCH_CUDA_REPLACE_REPLACE_H

#include "base/map.h"
#include "cubin/contents.h"
#include "cuda/compiler.h"
#include "cuda/replace/names.h"

/* ---- The program's side ---- */

/* In place of a count: any parameters fit. */
#define UNKNOWN_PARAMETERS SIZE_MAX

struct program_kernel {
    const char *symbol;
    struct name name;
    const struct cubin_parameter *parameters;
    size_t parameter_count;
    uint64_t threads;            /* in a block of its first launch; 0 if that is not known */
    unsigned long number;        /* rises with each new one, from 1 */
    struct program_kernel *next; /* in its module, the newest first */
};

struct program_module {
    struct program_kernel *kernels;        /* those that have been launched */
    const struct image_contents *contents; /* empty if its image is not known */
    void *handle;
    void *library;                /* that it is of, or NULL */
    const struct map *registered; /* more symbols that its variables may have, or NULL */
};

/* ---- catalog.c: the kernels of a file, and how they fit the program's ---- */

enum standing {
    STANDING_LOADED,
    STANDING_LAUNCHED,
    STANDING_FOREKNOWN, /* it had been launched when the file was saved */
};

/* One of the different codes that an entry could replace. */
struct namesake {
    uint32_t code;
    char *source; /* or NULL */
    uint64_t threads;
    enum standing standing;
};

struct catalog_entry {
    char *symbol;
    struct name name;
    struct cubin_parameters parameters;
    struct catalog_entry *next; /* with the same key */
    bool launched;              /* some kernel of its name has been, whatever the parameters */
    struct ARRAY(struct namesake) namesakes;
    size_t chosen; /* the place of one of those, from 1; 0 if none stands out */
};

/* Start from {0}. */
struct catalog {
    struct ARRAY(struct catalog_entry) entries;
    struct map by_name; /* the first entry for a name_key */
    size_t launched;
    unsigned long reversals; /* rises whenever an entry's choice changes, after its first */
};

bool catalog_read(struct catalog *catalog, const struct cubin *cubin, struct error *error);
bool catalog_read_ptx(struct catalog *catalog, const struct buffer *ptx, struct error *error);
void catalog_free(struct catalog *catalog);

/* The entry that can stand in for `kernel`, or NULL. */
struct catalog_entry *catalog_find(const struct catalog *catalog,
                                   const struct program_kernel *kernel);

enum fit {
    FIT_NONE, /* it names no kernel that the module has launched, or is meant for others */
    FIT_GOOD,
    FIT_BAD, /* as the error says */
};

/* Here and below, only kernels whose numbers are above `known` are looked at. A misfit is a kernel
 * with other parameters. */
enum fit catalog_fit(const struct catalog *catalog, const struct program_module *module,
                     unsigned long known, struct error *error);

/* Whether an entry has that name, whatever the parameters. */
bool catalog_names(const struct catalog *catalog, const struct name *name);
bool catalog_names_any(const struct catalog *catalog, const struct program_module *module,
                       unsigned long known);

/* Marks the entries that have the kernel's name. Whether there are any. */
bool catalog_note_launch(struct catalog *catalog, const struct program_kernel *kernel);

/* ---- file_code.c: a file as a linked cubin for one kind of GPU ---- */

/* Start from {0} and `architecture`. */
struct file_code {
    unsigned architecture;
    struct buffer image;
    struct device_image kind; /* of `image` */
    char *source;             /* the name of the file that it was compiled from, or NULL */
    struct map tables;        /* the names of variables that are code rather than state */
    struct map doubtful;      /* and of those that may be, and are taken for state */
    struct catalog catalog;
};

/* Takes what fits of a cubin, a fatbin or PTX. */
bool file_code_take(struct file_code *code, const struct buffer *content, struct error *error);

/* Then this, with a context of its architecture current. It fills the catalog. */
bool file_code_link(struct file_code *code, struct error *error);

/* A linked cubin can do without the linker, and so can PTX that uses no variables. */
bool file_code_needs_linker(const struct file_code *code);
bool file_code_finish(struct file_code *code, struct error *error);

/* It can be used again. */
void file_code_free(struct file_code *code);

/* ---- compile.c: in place of file_code_take, for CUDA C++ ---- */

struct compile_wishes {
    const char *debug_info;   /* a value of CUPATCH_DEBUG_INFO, or NULL */
    bool constants_in_memory; /* __constant__ is compiled as __device__, which can be shared */
};

/* `templates` are the symbols of instances that the program launches. */
bool file_code_compile(struct file_code *code, const char *path, const char *text,
                       const char *const *templates, size_t template_count,
                       struct compile_wishes wishes, struct error *error);

/* For a source that brings its own options and templates. */
bool file_code_compile_job(struct file_code *code, const struct compiler_job *job,
                           struct compile_wishes wishes, struct error *error);

/* ---- tables.c: a const table is code, so an edit to it must count ---- */

/* Asks the compiler about the variables in `ptx`, which it has made of `job`. */
bool tables_find(struct file_code *code, const struct compiler_job *job, const struct buffer *ptx,
                 struct error *error);

bool tables_have(const struct map *names, const struct name *name);

/* ---- namesakes.c: chooses among different kernels that have one name ---- */

/* What a file's name says: step@1a2b3c4d.cu, or step@all.cu. */
struct aim {
    const char *path;
    bool at_all;
    struct ARRAY(uint32_t) codes;
};

/* Free `codes` afterwards. */
struct aim aim_of(const char *path);

/* Each kernel is told of before its module is judged. */
void namesakes_note(struct file_code *code, const struct program_kernel *kernel,
                    const struct image_contents *contents, enum standing standing);

/* Those of an image that has been loaded, whether or not they will be launched. */
void namesakes_note_image(struct file_code *code, const struct image_contents *contents);

struct kernel_numbers ARRAY(unsigned long);

enum verdict {
    VERDICT_UNNAMED, /* the file has none of the module's kernels, or is aimed at other modules */
    VERDICT_TAKES,
    VERDICT_MISFIT,    /* this and the next two come with an error */
    VERDICT_UNDECIDED, /* the user has to choose */
    VERDICT_OTHERS,    /* the file came from a namesake, or was saved for one */
};

/* A file's kernels may depend on each other, so a module takes all of it or nothing. Only where the
 * module holds namesakes itself are those that were not chosen added to `left_out`. */
enum verdict namesakes_judge(const struct file_code *code, const struct aim *aim,
                             const struct program_module *module, unsigned long known,
                             struct kernel_numbers *left_out, struct error *error);

/* False, with an error, if the aim names a code that no kernel of the file's names has. */
bool namesakes_check_aim(const struct file_code *code, const struct aim *aim, struct error *error);

/* ---- variables.c: gives a replacement the state of the module whose kernels it replaces. That
 * module's context is current. ---- */

/* A module's constants lie in a bank of its own, so they cannot be shared, only copied. */
struct constant_copy {
    uint64_t to;
    uint64_t from;
    size_t size;
};

struct constant_copies ARRAY(struct constant_copy);

/* One of the file's, and the module's that it stands for. */
struct shared_variable {
    char *symbol, *owner_symbol;
    uint64_t size;
    bool is_constant;
};

/* Start from {0}. The buffers list names for a message. */
struct sharing_notes {
    struct shared_variables ARRAY(struct shared_variable) shared;
    struct buffer unshared; /* variables that the module lacks */
    struct buffer doubtful; /* shared, though they may be tables */
};

/* Appends the file's image, with its __device__ variables bound to the module's. */
bool variables_share(struct buffer *image, const struct file_code *code,
                     const struct program_module *module, struct sharing_notes *notes,
                     struct error *error);

void sharing_notes_report(const struct sharing_notes *notes, const char *path);
void sharing_notes_free(struct sharing_notes *notes);

/* Appends a copy for each run of constants that the file, loaded as `handle`, takes from `module`.
 */
bool variables_list_constants(struct constant_copies *copies, const struct file_code *code,
                              void *handle, const struct program_module *module,
                              struct error *error);

/* Whether the file has a constant that stands for the program's `symbol`. */
bool variables_have_constant(const struct file_code *code, const char *symbol);

#define CONSTANTS_REFUSAL                                                                          \
    "a graph of the program writes __constant__ variables that it has, and only a .cu file can "   \
    "follow that"

struct copy;

/* Whether a copy or a memset may write to the program's side of one of them. */
bool constants_are_written(const struct constant_copies *copies, const struct copy *write);

#endif
