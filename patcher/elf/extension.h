/* Extends an ELF file. Nothing here writes to it: the result is a list of writes. */
#ifndef CUPATCH_ELF_EXTENSION_H
#define CUPATCH_ELF_EXTENSION_H

#include "base/buffer.h"
#include "elf/tables.h"

/* writes.c: what must be written to turn a copy of a file into its edited form. Start from {0}. */

struct elf_write {
    uint64_t offset;
    uint64_t size;
    bool copied;     /* from the original file, so that large tables never enter memory */
    uint64_t source; /* the offset there; otherwise in `data` */
    uint32_t addend; /* added to each 32-bit word that is copied */
};

struct elf_writes {
    struct ARRAY(struct elf_write) list;
    struct buffer data;
};

void elf_write_bytes(struct elf_writes *writes, uint64_t offset, const void *bytes, size_t size);
void elf_write_copy(struct elf_writes *writes, uint64_t offset, uint64_t source, uint64_t size,
                    uint32_t addend);

/* Changes bytes of the original: in their copy if one has been planned, or else where they are. */
void elf_write_edit(struct elf_writes *writes, uint64_t source, const void *bytes, size_t size);

/* Puts them in file order. False if memory ran out on the way, or if two of them overlap. */
bool elf_writes_finish(struct elf_writes *writes, struct error *error);

void elf_writes_free(struct elf_writes *writes);

/*
 * extension.c and placement.c: plan new segments at the end of a file, and the changes to its
 * tables that go with them. Code and data stay where they are. Add read-only sections first, then
 * executable ones, then writable ones: each kind gets a segment.
 */

enum {
    ELF_NEW_SEGMENTS = 3,
    ELF_NEW_SECTIONS = 10,
    ELF_NEW_DYNAMIC = 4,
    ELF_SECTION_ALIGNMENT = 16,
    ELF_SMALLEST_PAGE = 4096,
};

/* An empty section, the last, in a file that has appended data. */
#define ELF_END_SECTION ".cupatch.end"

struct elf_place {
    uint64_t address;
    uint64_t offset;
};

struct elf_extension {
    const struct elf_image *image;
    struct elf_writes writes;
    struct elf_place end; /* of what has been added; once finished, `offset` is the file's size */
    bool headers_moved;   /* there was no room for more program headers where they were */
    uint64_t padding;     /* the hole in the file that moving them took */
    uint64_t appended;    /* how many bytes follow the original's ELF image */

    /* The tables as they will be. Sections keep their index. */
    Elf64_Ehdr header;
    Elf64_Phdr *segments;
    size_t segment_count;
    Elf64_Phdr added[ELF_NEW_SEGMENTS];
    size_t added_count;
    Elf64_Shdr *sections;
    size_t section_count;
    struct buffer section_names; /* those that are new */
    Elf64_Dyn *dynamic;
    size_t dynamic_count;
    bool dynamic_displaced, strings_displaced; /* the program headers have grown over them */

    struct {
        const char *name; /* NULL if none is waiting */
        uint64_t size;
        struct elf_place place;
    } last_code;
};

/* Makes room for the new program headers. Free `extension` whatever the result. */
bool elf_extension_begin(struct elf_extension *extension, const struct elf_image *image,
                         struct error *error);

/* Where a segment can start after `end`. It gets pages of its own in memory, but in the file it may
 * share a large one. */
struct elf_place elf_next_page(const struct elf_image *image, struct elf_place end);

/* Space in the segment with these PF_ flags. Bytes that are never written there are zero. */
struct elf_place elf_allocate(struct elf_extension *extension, uint32_t flags, uint64_t size,
                              uint64_t alignment);

/* The same under a section header, without which strip would drop it. */
struct elf_place elf_add_section(struct elf_extension *extension, const char *name, uint32_t flags,
                                 uint64_t size);

/* An executable section that waits for the first writable one, and then gets `last_code.place`. */
void elf_add_last_code(struct elf_extension *extension, const char *name, uint64_t size);

/* Only the header, for a place that the file has already. `sh_name` is filled in. */
void elf_add_section_header(struct elf_extension *extension, const char *name, Elf64_Shdr header);

/* Plans a write over bytes that the file loads at `address`. They must be there. */
void elf_overwrite(struct elf_extension *extension, uint64_t address, const void *bytes,
                   size_t size);

/* Makes a pointer that elf_pointer_at has read lead to another address in the file. */
void elf_set_pointer(struct elf_extension *extension, uint64_t slot, uint64_t target);

/* Points the section of this type at `address`, if there is one, to a new place. */
void elf_move_section(struct elf_extension *extension, uint32_t type, uint64_t address,
                      struct elf_place place, uint64_t size);

/* Points each segment of this type to a new place. */
void elf_move_segment(struct elf_extension *extension, uint32_t type, struct elf_place place,
                      uint64_t size);

/* Writes the dynamic table and every header, and after them a copy of any appended data. */
void elf_extension_finish(struct elf_extension *extension);

void elf_extension_free(struct elf_extension *extension);

static inline uint64_t elf_align(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) & ~(alignment - 1);
}

/*
 * room.c: makes room for the program header table to grow where it is, which is the one layout that
 * old kernels, strip and patchelf all accept. The interpreter's name and the notes slide up, so
 * that a core dump still has the build ID in its first page. A loader table that is in the way
 * moves out. False, with nothing changed, if what follows the table is unknown or may be referred
 * to.
 */
bool elf_make_room(struct elf_extension *extension);

/* dynamic.c: changes to the dynamic table of a file that is being extended. */

/* Changes the entries with this tag, or adds one. */
void elf_set_dynamic(struct elf_extension *extension, int64_t tag, uint64_t value);

/*
 * Makes `library` the last needed one, and `folder` the last of the file's search path. Call it
 * once, among the read-only sections: it copies the dynamic strings there.
 */
void elf_add_needed(struct elf_extension *extension, const char *library, const char *folder);

/* In place of that: copies the strings only if they have to move. */
void elf_keep_needs(struct elf_extension *extension);

/* For elf_extension_finish: in place if the linker left spare entries, else among the writable. */
void elf_write_dynamic(struct elf_extension *extension);

/*
 * frames.c: unwind records for added code. The unwinder searches one sorted index per file, so the
 * index is copied with more rows, and PT_GNU_EH_FRAME points to the copy. The .eh_frame_hdr section
 * stays on the old one, for profilers that read it from the file and take it to lie beside
 * .eh_frame.
 */

struct elf_frames {
    struct elf_extension *extension;
    struct elf_functions old;
    struct elf_place index;
    uint64_t common;      /* the offset of the CIE */
    uint64_t row, record; /* the offsets at which the next of each goes */
};

/* The size of the record for a function with `rules_size` bytes of call frame instructions. */
size_t elf_frame_size(size_t rules_size);

/*
 * Adds a read-only section for `count` functions whose records take `records_size` in all.
 * `common` is their CIE, which must say "zR" and pcrel|sdata4. False, with nothing added, if the
 * file has no index, or the section would be too far from the rest for the index's 32 bits.
 */
bool elf_frames_begin(struct elf_frames *frames, struct elf_extension *extension, const char *name,
                      const uint8_t *common, size_t common_size, size_t count, size_t records_size);

/* Functions come in address order, and lie after the section. */
void elf_frames_add(struct elf_frames *frames, uint64_t address, uint32_t size,
                    const uint8_t *rules, size_t rules_size);

#endif
