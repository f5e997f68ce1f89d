/*
 * The manifest that a patched file carries: what the hooks library must bind, and what was
 * overwritten. It lies in a loaded segment, and the dynamic entry DT_CUPATCH holds its address.
 * docs/formats.md has the layout.
 */
#ifndef CUPATCH_FORMAT_MANIFEST_H
#define CUPATCH_FORMAT_MANIFEST_H

#include <stddef.h>
#include <stdint.h>

#define DT_CUPATCH 0x63757074
#define MANIFEST_VERSION 1
#define MANIFEST_VERSION_STANDALONE 2 /* the latest */
#define RUNTIME_SONAME "libcupatch.so.1"
#define MANIFEST_MAGIC "CUPATCH"
#define RUNTIME_FOLDER "cupatch.libs"

/* Starts a path in a stored setting that leads into the hooks library's folder. */
#define BUNDLED_PREFIX "$LIBS/"

/* The hooks library's release, as text in an ELF note, so that the command need not run it. */
#define RUNTIME_NOTE_SECTION ".note.cupatch"
struct runtime_note {
    uint32_t name_size, text_size, type;
    char name[8];
    char text[32];
};

/* Records follow it, each padded to 8 bytes. The version changes only if old readers must stop. */
struct manifest_header {
    char magic[8];
    uint32_t version;
    uint32_t size; /* of the whole manifest */
};

/* A reader passes over a tag that it does not know. */
enum manifest_tag {
    MANIFEST_STRINGS = 1,
    MANIFEST_ENTRIES = 2,
    MANIFEST_HOOKS = 3,
    MANIFEST_SETTINGS = 4,
    MANIFEST_RUNTIME_DIR = 5,
    MANIFEST_WARNINGS = 6,
    MANIFEST_EDITS = 7,
    MANIFEST_EDIT_BYTES = 8,
    MANIFEST_DIGESTS = 9,
    MANIFEST_FOLDERS = 10,
    MANIFEST_LOADER = 11,
    MANIFEST_CARRIED = 12,
    MANIFEST_TAG_END,
};

struct manifest_record {
    uint32_t tag;
    uint32_t size; /* of what follows, without the padding */
};

/*
 * A redirected entry point of a static cudart. Addresses are ELF virtual addresses.
 *
 * While its slot is zero, the entry's stub goes on at `resume`. Otherwise the stub loads the slot
 * into a scratch register and jumps through the word that it points to, with the stack and every
 * argument as they were at the entry point.
 */
struct manifest_entry {
    uint64_t address;
    uint64_t resume; /* calling it runs the original function */
    uint64_t slot;
    uint32_t name;    /* for manifest_string */
    uint16_t copy;    /* which of the file's cudarts, from 0 */
    uint16_t version; /* of that cudart, as in CUDART_VERSION; 0 if not known */
};

/* A range of the original file that was overwritten. Edits are in order, and do not overlap. */
struct manifest_edit {
    uint64_t offset; /* in the file */
    uint32_t size;
    uint32_t bytes; /* where in `edit_bytes` its old bytes start; the new ones follow them */
};

/* A hook or an input that lies in a standalone file. */
struct manifest_carried {
    uint64_t address;
    uint64_t size;
    uint32_t name; /* as it would have in the hooks library's folder; for manifest_string */
    uint32_t unused;
};

/* The hashes are XXH3's 64 bits. */
struct manifest_digests {
    uint64_t original_size;
    uint64_t original_hash;
    uint64_t patched_size;
    uint64_t added_hash; /* of all that follows the original, with this field taken as zero */
};

/* A checked view of a manifest's bytes. Every string offset in it is valid. */
struct manifest {
    uint32_t version;
    const struct manifest_entry *entries;
    size_t entry_count;
    const uint32_t *hooks; /* file names in the hooks library's folder, in chain order */
    size_t hook_count;
    const uint32_t *settings; /* "CUPATCH_NAME=value" */
    size_t setting_count;
    const char *runtime_dir; /* absolute, or NULL */
    const uint32_t *folders; /* for manifest_folder */
    size_t folder_count;
    uint64_t loader; /* the address of a standalone file's loader_plan; else 0 */
    const struct manifest_carried *carried;
    size_t carried_count;
    const char *strings;

    /* For the patcher. File offsets and sizes hold only until another tool rewrites the file. */
    const uint32_t *warnings; /* what could not be redirected */
    size_t warning_count;
    const struct manifest_edit *edits;
    size_t edit_count;
    const uint8_t *edit_bytes;
    const struct manifest_digests *digests;
};

enum manifest_status {
    MANIFEST_OK,
    MANIFEST_NEWER, /* only `version` is set */
    MANIFEST_DAMAGED,
};

/* `available` bytes can be read at `bytes`, which is 8-aligned. Allocates nothing. */
enum manifest_status manifest_read(struct manifest *manifest, const void *bytes, size_t available);

static inline const char *manifest_string(const struct manifest *manifest, uint32_t offset)
{
    return manifest->strings + offset;
}

/* Without a `runtime_dir`: where the hooks library's folder is looked for, from $ORIGIN, in order.
 * NULL ends the list. A file that has names at several depths of a tree has several places. */
static inline const char *manifest_folder(const struct manifest *manifest, size_t index)
{
    if (index < manifest->folder_count)
        return manifest_string(manifest, manifest->folders[index]);
    return index == 0 ? RUNTIME_FOLDER : NULL;
}

#endif
