#include "tools/sources/program.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "format/saved_source/saved_source.h"
#include "tools/sources/preamble.h"

/* NVRTC's word for a program without a name. */
#define UNNAMED "default_program"
#define SHORTEST_DIGEST 16

static bool take_part(struct program_part *part, const char *name, const char *text)
{
    part->name = name ? strdup(name) : NULL;
    part->text = text ? strdup(text) : NULL;
    return part->name && part->text;
}

static uint64_t hash_text(const char *text)
{
    return content_hash(text, strlen(text));
}

/* Appends the name of the first kernel: the word before a bracket that is no attribute. */
static void find_kernel(struct buffer *out, const char *source)
{
    const char *at = strstr(source, "__global__");
    while (at && out->size == 0 && (at = strchr(at + 1, '('))) {
        const char *start = at;
        while (text_is_in_name(start[-1]))
            start--;
        if (!text_starts_with(start, "__"))
            buffer_append(out, start, (size_t)(at - start));
        if (!text_is_in_name(at[-1]))
            return;
    }
}

/* Nobody finds a file by NVRTC's default name, or by a cache's digest. */
static void choose_word(struct buffer *out, const struct program_part *source)
{
    file_safe_name(out, source->name);
    buffer_truncate(out, strcspn(buffer_text(out), "."));
    const char *word = buffer_text(out);
    struct buffer kernel = {0};
    if (strcmp(word, UNNAMED) == 0 || strspn(word, "0123456789abcdef") >= SHORTEST_DIGEST)
        find_kernel(&kernel, source->text);
    if (kernel.size > 0) {
        buffer_truncate(out, 0);
        file_safe_name(out, kernel.data);
    }
    buffer_free(&kernel);
}

/* The name alone would let programs collide, and a temporary folder in it would part equal ones. */
static void choose_stem(struct program *program)
{
    choose_word(&program->stem, &program->parts[0]);
    uint64_t hash = hash_text(program->parts[0].text);
    for (size_t i = 1; i < program->part_count; i++) {
        const struct program_part *header = &program->parts[i];
        uint64_t words[] = {hash, hash_text(header->name), hash_text(header->text)};
        hash = content_hash(words, sizeof words);
    }
    buffer_printf(&program->stem, "-%012" PRIx64, hash >> 16);
}

static bool file_is_taken(const struct program *program, size_t index)
{
    const char *file = buffer_text(&program->parts[index].file);
    while (--index > 0) {
        if (strcasecmp(buffer_text(&program->parts[index].file), file) == 0)
            return true;
    }
    return false;
}

/* No safe name has a '~', so a numbered one is free. */
static void choose_header_file(struct program *program, size_t index)
{
    struct program_part *header = &program->parts[index];
    buffer_printf(&header->file, "%s.headers/", buffer_text(&program->stem));
    size_t start = header->file.size;
    file_safe_name(&header->file, header->name);
    if (file_is_taken(program, index)) {
        buffer_truncate(&header->file, start);
        buffer_printf(&header->file, "%zu~", index);
        file_safe_name(&header->file, header->name);
    }
}

static bool place_parts(struct program *program)
{
    choose_stem(program);
    buffer_printf(&program->parts[0].file, "%s.cu", buffer_text(&program->stem));
    bool failed = program->stem.failed;
    for (size_t i = 0; i < program->part_count; i++) {
        struct program_part *part = &program->parts[i];
        if (i > 0)
            choose_header_file(program, i);
        recipe_place_text(&part->placed, program->folder, buffer_text(&part->file), part->text,
                          i == 0 ? preamble_size(part->text) : 0);
        if (i > 0)
            program->placed_headers[i - 1] = part->placed.data;
        failed |= part->file.failed || part->placed.failed;
    }
    return !failed;
}

struct program *program_new(const char *folder, const char *source, const char *name,
                            int header_count, const char *const *texts, const char *const *names)
{
    if (header_count < 0 || (header_count > 0 && (!texts || !names)))
        return NULL;
    size_t count = (size_t)header_count + 1;
    struct program *program = calloc(1, sizeof *program + count * sizeof program->parts[0]);
    if (!program)
        return NULL;

    program->folder = folder;
    program->part_count = count;
    program->placed_headers = calloc(count, sizeof(char *));
    bool whole = take_part(&program->parts[0], name && *name ? name : UNNAMED, source);
    for (size_t i = 1; whole && i < count; i++)
        whole = take_part(&program->parts[i], names[i - 1], texts[i - 1]);
    if (whole && program->placed_headers && place_parts(program))
        return program;
    program_free(program);
    return NULL;
}

static void create(const struct program *program, const char *file, const char *text)
{
    static atomic_bool reported;
    if (!file_create(program->folder, file, text) && !atomic_exchange(&reported, true))
        message("%s/%s: %m; this and maybe later sources are not captured", program->folder, file);
}

static void write_recipe(struct buffer *text, const struct program *program, int option_count,
                         const char *const *options, size_t *settings_at)
{
    recipe_begin(text);
    for (size_t i = 0; i < program->part_count; i++) {
        const struct program_part *part = &program->parts[i];
        recipe_add_file(text, part->file.data, hash_text(part->text), part->name);
    }
    *settings_at = text->size;
    for (int i = 0; options && i < option_count; i++)
        recipe_add(text, RECIPE_OPTION, options[i] ? options[i] : "");
    buffer_puts(text, buffer_text(&program->expressions));
}

void program_save(struct program *program, int option_count, const char *const *options)
{
    struct buffer recipe = {0};
    size_t settings_at = 0;
    write_recipe(&recipe, program, option_count, options, &settings_at);
    buffer_truncate(&program->recipe_file, 0);
    buffer_printf(&program->recipe_file, "%s.%08" PRIx32 RECIPE_EXTENSION, program->stem.data,
                  (uint32_t)hash_text(buffer_text(&recipe) + settings_at));

    /* First the recipe and last the source, which would else be taken for one to swap in. */
    if (!recipe.failed && !program->recipe_file.failed) {
        create(program, program->recipe_file.data, recipe.data);
        for (size_t i = program->part_count; i-- > 0;)
            create(program, program->parts[i].file.data, program->parts[i].text);
    }
    buffer_free(&recipe);
}

/* The part whose path `text` starts with, or NULL. */
static const struct program_part *part_at(const struct program *program, const char *text)
{
    size_t length = strlen(program->folder);
    if (strncmp(text, program->folder, length) != 0 || text[length] != '/')
        return NULL;
    const struct program_part *best = NULL;
    for (size_t i = 0; i < program->part_count; i++) {
        const struct program_part *part = &program->parts[i];
        if (text_starts_with(text + length + 1, part->file.data)
            && (!best || part->file.size > best->file.size))
            best = part;
    }
    return best;
}

void program_take_log(struct program *program, const char *log)
{
    buffer_truncate(&program->log, 0);
    while (*log) {
        const struct program_part *part = part_at(program, log);
        if (part)
            buffer_puts(&program->log, part->name);
        else
            buffer_putc(&program->log, *log);
        log += part ? strlen(program->folder) + 1 + part->file.size : 1;
    }
}

void program_free(struct program *program)
{
    if (!program)
        return;
    for (size_t i = 0; i < program->part_count; i++) {
        free(program->parts[i].name);
        free(program->parts[i].text);
        buffer_free(&program->parts[i].file);
        buffer_free(&program->parts[i].placed);
    }
    buffer_free(&program->stem);
    buffer_free(&program->expressions);
    buffer_free(&program->recipe_file);
    buffer_free(&program->log);
    free(program->placed_headers);
    free(program);
}
