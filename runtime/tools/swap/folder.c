#include "tools/swap/files.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/memory_file.h"
#include "base/text.h"
#include "format/saved_source/saved_source.h"

static const struct {
    const char *extension;
    enum swap_file_kind kind;
} kinds[] = {
    {RECIPE_EXTENSION, SWAP_FILE_SAVED_SOURCE},
    {".cu", SWAP_FILE_SOURCE},
    {".ptx", SWAP_FILE_IMAGE},
    {".cubin", SWAP_FILE_IMAGE},
    {".fatbin", SWAP_FILE_IMAGE},
};

static struct buffer path;
static struct swap_file *files;
static struct map swap_file_by_name; /* by the hash of its file's name */
static bool looked;

bool folder_open(const char *setting, struct error *error)
{
    struct stat status;
    bool made = false;
    if (text_starts_with(setting, CARRIED_FOLDER)) {
        buffer_puts(&path, setting);
        return !path.failed || error_set(error, "out of memory");
    }
    if (!folder_make(&path, setting, &made, error))
        return false;
    if (made)
        message("CUPATCH_SWAP: made the folder %s, which was missing", path.data);
    const char *exposure = stat(path.data, &status) == 0 ? exposure_of(&status) : NULL;
    return !exposure || error_set(error, "%s", exposure);
}

struct swap_file *folder_files(void)
{
    return files;
}

static uintptr_t key_of(const char *file_name)
{
    return content_hash(file_name, strlen(file_name));
}

static uintptr_t stem_key(const char *file_name)
{
    return content_hash(file_name, strcspn(file_name, "."));
}

static void add_swap_file(const char *file_name, enum swap_file_kind kind)
{
    struct swap_file *file = swap_file_new(path.data, file_name, kind);
    if (file && !map_put(&swap_file_by_name, key_of(file_name), file)) {
        swap_file_free(file);
    } else if (file) {
        file->from_start = !looked;
        file->next = files;
        files = file;
    }
}

static bool is_recipe(const char *file_name)
{
    const char *dot = strchr(file_name, '.');
    size_t digits = dot ? strspn(dot + 1, "0123456789abcdef") : 0;
    return digits > 0 && strcmp(dot + 1 + digits, RECIPE_EXTENSION) == 0;
}

/* Editors' backups and drafts are hidden, or have another extension. */
static bool kind_of(const char *file_name, enum swap_file_kind *kind)
{
    for (size_t i = 0; *file_name != '.' && *file_name != '#' && i < COUNT_OF(kinds); i++) {
        *kind = kinds[i].kind;
        if (text_ends_with(file_name, kinds[i].extension))
            return *kind != SWAP_FILE_SAVED_SOURCE || is_recipe(file_name);
    }
    return false;
}

/* A reading of the folder's names. A carried folder has no `folder`. */
struct swap_listing {
    DIR *folder;
    const struct carried_file *carried;
};

static struct swap_listing listing_from_start(DIR *folder)
{
    if (folder)
        rewinddir(folder);
    return (struct swap_listing){folder, folder ? NULL : carried_files()};
}

static const char *next_file_name(struct swap_listing *listing)
{
    for (const struct dirent *entry = NULL;
         listing->folder && (entry = readdir(listing->folder));) {
        if (entry->d_type != DT_DIR)
            return entry->d_name;
    }
    for (const struct carried_file *file = NULL; (file = listing->carried);) {
        listing->carried = file->next;
        if (text_starts_with(file->path, path.data)
            && basename(file->path) == file->path + path.size + 1)
            return basename(file->path);
    }
    return NULL;
}

/* A saved source is its recipes' business. They are written first, so a second reading of the
 * folder finds those of every source in the first. */
static void add_new_files(DIR *folder)
{
    struct buffer sources = {0};
    struct map saved = {NULL};
    enum swap_file_kind kind = 0;
    for (int reading = 0; reading < 2 && (reading == 0 || sources.size > 0); reading++) {
        struct swap_listing listing = listing_from_start(folder);
        for (const char *file_name = NULL; (file_name = next_file_name(&listing));) {
            if (!kind_of(file_name, &kind))
                continue;
            if (kind == SWAP_FILE_SAVED_SOURCE)
                map_put(&saved, stem_key(file_name), &saved);
            if (map_get(&swap_file_by_name, key_of(file_name)))
                continue;
            if (kind != SWAP_FILE_SOURCE)
                add_swap_file(file_name, kind);
            else if (reading == 0)
                buffer_append(&sources, file_name, strlen(file_name) + 1);
        }
    }
    for (size_t at = 0; at < sources.size; at += strlen(sources.data + at) + 1) {
        const char *file_name = sources.data + at;
        if (strchr(file_name, '.') != strrchr(file_name, '.')
            || !map_get(&saved, stem_key(file_name)))
            add_swap_file(file_name, SWAP_FILE_SOURCE);
    }
    map_free(&saved);
    buffer_free(&sources);
}

static bool is_safe(DIR *listing)
{
    static bool was_exposed;
    struct stat status;
    const char *exposure = fstat(dirfd(listing), &status) == 0 ? exposure_of(&status) : NULL;
    if (exposure && !was_exposed)
        message("%s: %s; until then nothing in it counts", path.data, exposure);
    was_exposed = exposure != NULL;
    return !exposure;
}

bool folder_look(bool *changing)
{
    DIR *listing = opendir(path.data);
    bool safe = !listing || is_safe(listing);
    if (safe)
        add_new_files(listing);
    if (listing)
        closedir(listing);
    looked = true;

    bool changed = false;
    *changing = false;
    for (struct swap_file *file = files; safe && file; file = file->next) {
        enum swap_file_change change = swap_file_look(file);
        changed |= change == SWAP_FILE_CHANGED;
        *changing |= change == SWAP_FILE_CHANGING;
    }
    return changed;
}

void folder_sweep(void)
{
    for (struct swap_file **place = &files, *file = NULL; (file = *place);) {
        if (swap_file_is_gone(file)) {
            *place = file->next;
            map_put(&swap_file_by_name, key_of(file->file_name), NULL);
            swap_file_free(file);
        } else {
            place = &file->next;
        }
    }
}

bool saved_source_is_alone(const struct swap_file *file)
{
    for (const struct swap_file *other = files; other; other = other->next) {
        if (other != file && other->kind == SWAP_FILE_SAVED_SOURCE
            && stem_key(other->file_name) == stem_key(file->file_name))
            return false;
    }
    return true;
}

static bool is_listed_anywhere(uint64_t image_hash)
{
    for (const struct swap_file *file = files; file; file = file->next) {
        if (file->kind == SWAP_FILE_SAVED_SOURCE
            && image_list_find(path.data, file->file_name, image_hash) == IMAGE_LISTED)
            return true;
    }
    return false;
}

/* Where its image took a way that cannot be followed, such as nvJitLink, the names must do. */
enum reach swap_file_reach(const struct swap_file *file, uint64_t image_hash)
{
    if (file->kind != SWAP_FILE_SAVED_SOURCE)
        return REACH_BY_NAME;
    enum image_listing answer = image_list_find(path.data, file->file_name, image_hash);
    if (answer != IMAGE_LIST_MISSING)
        return answer == IMAGE_LISTED ? REACH_OWN_IMAGE : REACH_NONE;
    return saved_source_is_alone(file) && !is_listed_anywhere(image_hash) ? REACH_BY_NAME
                                                                          : REACH_NONE;
}
