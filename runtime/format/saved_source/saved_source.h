/* The folder in which CUPATCH_SOURCES saves what NVRTC compiles. Swapping reads it too. */
#ifndef CUPATCH_FORMAT_SAVED_SOURCE_SAVED_SOURCE_H
#define CUPATCH_FORMAT_SAVED_SOURCE_SAVED_SOURCE_H

#include "cubin/device_image.h"

/* files.c: makes the folder, and the files in it. */

/* Stored in recipes, so it never changes. Never 0. */
uint64_t content_hash(const void *bytes, size_t size);

/* Appends the absolute path that a setting's value names, and makes the folder if it is missing. */
bool folder_make(struct buffer *path, const char *value, bool *made, struct error *error);

/* Appends the last part of an untrusted name, in characters that are safe anywhere. */
void file_safe_name(struct buffer *out, const char *name);

/*
 * Makes `file` appear whole, unless it is there: somebody may have edited it. `file` is a safe
 * name, or two with a slash between. No link is followed. On failure errno has the cause.
 */
bool file_create(const char *folder, const char *file, const char *text);

/* recipe.c: a saved source's .options file, with all that is needed to compile it again. After a
 * line that names the format, each line is a key and a value. `file`, `hash` and `name` come once
 * for the source and then once for each header. */

#define RECIPE_EXTENSION ".options"

enum recipe_key {
    RECIPE_FILE, /* within the folder */
    RECIPE_HASH, /* of the file as it was saved */
    RECIPE_NAME, /* that the program gave it */
    RECIPE_OPTION,
    RECIPE_EXPRESSION,
    RECIPE_KEY_COUNT,
};

/* Start from {0}. */
struct recipe {
    struct buffer text;
    struct ARRAY(const char *) lists[RECIPE_KEY_COUNT];
};

void recipe_begin(struct buffer *text);
void recipe_add(struct buffer *text, enum recipe_key key, const char *value);
void recipe_add_file(struct buffer *text, const char *file, uint64_t hash, const char *name);

bool recipe_parse(struct recipe *recipe, const char *text, struct error *error);

/* It ends with NULL. */
const char *const *recipe_list(const struct recipe *recipe, enum recipe_key key);

uint64_t recipe_hash(const struct recipe *recipe, size_t file);
void recipe_free(struct recipe *recipe);

/* Appends `text` such that messages and debug information place it in `folder`/`file`, from the
 * line that starts at offset `from`. */
void recipe_place_text(struct buffer *out, const char *folder, const char *file, const char *text,
                       size_t from);

/* image_list.c: the hashes of the loaded images that came from a recipe. Generated programs often
 * give their kernels one name, and an edit must reach only its own. The list is a hidden file
 * beside the recipe, so that it also serves a later run that has the image in a cache. */

/* Finds the cubin or PTX at `address`. False for a fatbin, which NVRTC never makes. */
bool bare_image_find(const void *address, struct device_code *image);

/* What tells that image from others; 0 if there is none. */
uint64_t bare_image_hash(const void *address);

void image_list_add(const char *folder, const char *recipe_file, uint64_t hash);

enum image_listing {
    IMAGE_LIST_MISSING, /* no image of this recipe was seen to load */
    IMAGE_NOT_LISTED,
    IMAGE_LISTED,
};

enum image_listing image_list_find(const char *folder, const char *recipe_file, uint64_t hash);

#endif
