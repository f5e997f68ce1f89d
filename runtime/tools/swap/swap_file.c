#include "tools/swap/files.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "cuda/source_file.h"
#include "format/saved_source/saved_source.h"

/* A file that is being written changes again within the first; an editor that saves by renaming
 * has its file back within the second. */
#define SETTLING_NS 8000000U
#define ABSENCE_NS 50000000U

#define MAX_INPUTS_OF_SOURCE 256

bool swap_file_mentions(const struct swap_file *file, const struct name *name)
{
    for (size_t i = 0; i < file->texts.count; i++) {
        if (name_occurs_in(name, buffer_text(&file->texts.items[i])))
            return true;
    }
    return false;
}

static bool add_input(struct swap_file *file, const char *folder, size_t folder_length,
                      const char *file_name, size_t name_length)
{
    struct buffer path = {0};
    if (*file_name != '/')
        buffer_printf(&path, "%.*s/", (int)folder_length, folder);
    buffer_append(&path, file_name, name_length);
    struct input *input = path.failed ? NULL : array_extend(&file->inputs, 1);
    if (input)
        input->path = path.data;
    else
        buffer_free(&path);
    return input != NULL;
}

static void drop_texts(struct swap_file *file)
{
    for (size_t i = 0; i < file->texts.count; i++)
        buffer_free(&file->texts.items[i]);
    array_free(&file->texts);
}

static void keep_inputs(struct swap_file *file, size_t kept)
{
    for (size_t i = kept; i < file->inputs.count; i++)
        free(file->inputs.items[i].path);
    file->inputs.count = kept < file->inputs.count ? kept : file->inputs.count;
    file->inputs.failed = false;
}

struct swap_file *swap_file_new(const char *folder, const char *file_name, enum swap_file_kind kind)
{
    struct swap_file *file = malloc(sizeof *file);
    if (!file)
        return NULL;
    *file = (struct swap_file){.kind = kind, .folder = folder, .file_name = strdup(file_name)};
    if (file->file_name && add_input(file, folder, strlen(folder), file_name, strlen(file_name))) {
        file->aim = aim_of(file->file_name);
        return file;
    }
    swap_file_free(file);
    return NULL;
}

/* Two paths that lead to one file are both kept: that only costs a look. */
static void add_include(struct swap_file *file, size_t includer, const char *file_name,
                        size_t length)
{
    const char *beside = file->inputs.items[includer].path;
    size_t last = file->inputs.count;
    if (last >= MAX_INPUTS_OF_SOURCE
        || !add_input(file, beside, (size_t)(strrchr(beside, '/') - beside), file_name, length))
        return;
    for (size_t i = 0; i < last; i++) {
        if (strcmp(file->inputs.items[i].path, file->inputs.items[last].path) == 0) {
            keep_inputs(file, last);
            return;
        }
    }
}

static void add_includes(struct swap_file *file, size_t includer, const char *text)
{
    for (size_t length = 0; (text = source_next_include(text, &length)); text += length) {
        if (text[-1] == '"')
            add_include(file, includer, text, length);
    }
}

static bool add_saved_files(struct swap_file *file, const char *text, struct error *error)
{
    if (!recipe_parse(&file->recipe, text, error))
        return false;
    for (const char *const *file_name = recipe_list(&file->recipe, RECIPE_FILE); *file_name;
         file_name++) {
        if (!add_input(file, file->folder, strlen(file->folder), *file_name, strlen(*file_name)))
            return error_set(error, "out of memory");
    }
    return true;
}

/* Each input may add more. */
static bool read_inputs(struct swap_file *file, struct error *error)
{
    for (size_t i = 0; i < file->inputs.count; i++) {
        struct buffer *text = array_extend(&file->texts, 1);
        if (!text)
            return error_set(error, "out of memory");
        struct input *input = &file->inputs.items[i];
        input_look(input, text);
        file->saved = input->hash && input->saved > file->saved ? input->saved : file->saved;
        if (input->problem)
            error_format(error, "%s", input->problem);

        /* A header may be one that is never included. If it is, the compiler's error names it. */
        bool may_be_unused = file->kind == SWAP_FILE_SOURCE && i > 0;
        if (input->problem || (!source_file_decode(text, error) && !may_be_unused)) {
            if (strcmp(input->path, swap_file_path(file)) != 0)
                error_prefix(error, input->path);
            return false;
        }

        if (file->kind == SWAP_FILE_SOURCE)
            add_includes(file, i, buffer_text(text));
        else if (file->kind == SWAP_FILE_SAVED_SOURCE && i == 0 && input->hash
                 && !add_saved_files(file, buffer_text(text), error))
            return false;
    }
    return true;
}

/* A source's #include may name a file that lies elsewhere. */
static bool lacks_a_file(const struct swap_file *file)
{
    size_t needed = file->kind == SWAP_FILE_SAVED_SOURCE ? file->inputs.count : 1;
    for (size_t i = 0; i < needed; i++) {
        if (!file->inputs.items[i].hash)
            return true;
    }
    return false;
}

static bool has_been_edited(const struct swap_file *file)
{
    for (size_t i = 1; i < file->inputs.count; i++) {
        if (file->inputs.items[i].hash != recipe_hash(&file->recipe, i - 1))
            return true;
    }
    return false;
}

static uint64_t fingerprint(const struct swap_file *file)
{
    uint64_t words[2] = {0};
    for (size_t i = 0; i < file->inputs.count; i++) {
        words[1] = file->inputs.items[i].hash;
        words[0] = content_hash(words, sizeof words);
    }
    return words[0];
}

static void take(struct swap_file *file)
{
    static unsigned long versions;
    drop_texts(file);
    keep_inputs(file, 1);
    recipe_free(&file->recipe);
    file->from_start &= file->version == 0;
    file->version = ++versions;
    file->last_complaint = 0;
    file->names_checked = file->planned = false;

    struct error error;
    file->broken = !read_inputs(file, &error);
    file->taken = fingerprint(file);
    file->live =
        file->broken
        || (!lacks_a_file(file) && (file->kind != SWAP_FILE_SAVED_SOURCE || has_been_edited(file)));
    if (file->broken)
        swap_file_complain(file, error.text);
    if (file->broken || !file->live)
        drop_texts(file);
}

/* A recipe appears whole, and a launch may be waiting to hear of it. */
enum swap_file_change swap_file_look(struct swap_file *file)
{
    for (size_t i = 0; i < file->inputs.count; i++)
        input_look(&file->inputs.items[i], NULL);
    uint64_t seen = fingerprint(file);
    uint64_t now = clock_nanoseconds();
    if (seen != file->candidate)
        file->candidate_since = now;
    file->candidate = seen;
    if (seen == file->taken)
        return SWAP_FILE_SAME;

    bool is_new_recipe = file->kind == SWAP_FILE_SAVED_SOURCE && file->version == 0;
    if (!is_new_recipe
        && now - file->candidate_since < (lacks_a_file(file) ? ABSENCE_NS : SETTLING_NS))
        return SWAP_FILE_CHANGING;
    take(file);
    return SWAP_FILE_CHANGED;
}

bool swap_file_is_gone(const struct swap_file *file)
{
    return file->version > 0 && !file->live && !file->inputs.items[0].hash;
}

const char *swap_file_path(const struct swap_file *file)
{
    return file->inputs.items[file->kind == SWAP_FILE_SAVED_SOURCE && file->inputs.count > 1].path;
}

void swap_file_report(struct swap_file *file, const char *cause, const char *ending)
{
    uint64_t complaint = content_hash(cause, strlen(cause));
    if (complaint == file->last_complaint)
        return;
    file->last_complaint = complaint;

    /* The compiler starts with the file's name too. */
    const char *path = swap_file_path(file);
    bool named = text_starts_with(cause, path) && cause[strlen(path)] == '(';
    message("%s%s%s%s", named ? "" : path, named ? "" : ": ", cause, ending);
}

void swap_file_complain(struct swap_file *file, const char *cause)
{
    swap_file_report(file, cause, "; the current kernels keep running");
}

void swap_file_free(struct swap_file *file)
{
    drop_texts(file);
    keep_inputs(file, 0);
    array_free(&file->inputs);
    recipe_free(&file->recipe);
    array_free(&file->aim.codes);
    free(file->file_name);
    free(file);
}
