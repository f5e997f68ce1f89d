#include "tools/swap/swap.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cuda/source_file.h"

#define CONSTANTS_IN_MEMORY "#undef __constant__\n#define __constant__ __device__\n"

/* Where NVRTC's messages place the name expressions, and how they quote one. */
#define EXPRESSIONS_FILE "__nv_name_map"
#define EXPRESSION_LINE "nv_mangled_name %s\n"

/* It owns them. */
struct texts ARRAY(char *);

enum form {
    FORM_PLAIN,
    FORM_CAST,
    FORM_NONE,
};

static const struct settings *settings;

void source_use_settings(const struct settings *given)
{
    settings = given;
}

/* Takes `text` over. */
static void list_add(struct texts *list, struct buffer *text)
{
    if (text->data)
        array_push(list, text->data);
    *text = (struct buffer){0};
}

/* Gives the list with a NULL after it. */
static const char *const *list_end(struct texts *list)
{
    static const char *const none[] = {NULL};
    if (!array_push(list, NULL))
        return none;
    list->count--;
    return (const char *const *)list->items;
}

static void list_free(struct texts *list)
{
    ARRAY_EACH (text, list)
        free(*text);
    array_free(list);
}

static bool run(struct compiler_job job, struct compiler_output *output, struct error *error)
{
    size_t count = 0;
    while (job.options[count])
        count++;
    const char *setting = settings_text(settings, SETTING_DEBUG_INFO);
    struct compiler_options options = {0};
    if (setting)
        options = compiler_debug_options(setting, job.options, count);
    bool changed = setting && array_push(&options, NULL)
                && (options.count != count + 1
                    || memcmp(options.items, job.options, count * sizeof(char *)) != 0);
    struct compiler_job extended = job;
    extended.options = options.items;
    compiler_output_free(output);
    bool done = changed && compiler_run(&extended, output, error);
    array_free(&options);
    if (done)
        return true;

    compiler_output_free(output);
    done = compiler_run(&job, output, error);
    if (done && changed)
        compiler_note_debug_refusal("NVRTC");
    return done;
}

static void place_source(struct buffer *out, const struct swap_file *file,
                         const struct compiled_file *compiled, const char *file_name, size_t input)
{
    if (compiled->constants_in_memory)
        buffer_puts(out, CONSTANTS_IN_MEMORY);
    recipe_place_text(out, file->folder, file_name, buffer_text(&file->texts.items[input]), 0);
}

static bool compile_saved_source(const struct swap_file *file, const struct compiled_file *compiled,
                                 struct compiler_output *output, struct error *error)
{
    const char *const *file_names = recipe_list(&file->recipe, RECIPE_FILE);
    const char *const *names = recipe_list(&file->recipe, RECIPE_NAME);
    struct texts headers = {0};
    struct buffer text = {0};
    for (size_t i = 1; file_names[i]; i++) {
        recipe_place_text(&text, file->folder, file_names[i],
                          buffer_text(&file->texts.items[i + 1]), 0);
        list_add(&headers, &text);
    }
    place_source(&text, file, compiled, file_names[0], 1);

    struct compiler_job job = {
        .name = names[0],
        .source = buffer_text(&text),
        .options = recipe_list(&file->recipe, RECIPE_OPTION),
        .header_names = names + 1,
        .header_texts = list_end(&headers),
        .expressions = recipe_list(&file->recipe, RECIPE_EXPRESSION),
    };
    bool done = file_names[headers.count + 1] || headers.failed ? error_set(error, "out of memory")
                                                                : run(job, output, error);
    list_free(&headers);
    buffer_free(&text);
    return done;
}

/* Whether one of them names the architecture. */
static bool read_options(struct texts *options, const char *source)
{
    bool has_architecture = false;
    bool is_first = true;
    size_t size = 0;
    for (const char *at = source; (at = source_next_options(at, &size)); at += size) {
        /* After the first such line, others may be prose. */
        if (!is_first && at[strspn(at, " \t")] != '-')
            continue;
        is_first = false;
        char *line = strndup(at, size);
        for (char *rest = line, *word = NULL; (word = strsep(&rest, " \t"));) {
            struct buffer option = {0};
            buffer_puts(&option, word); /* an empty one is not added */
            list_add(options, &option);
            has_architecture |=
                text_starts_with(word, "-arch") || text_starts_with(word, "--gpu-arch");
        }
        free(line);
    }
    return has_architecture;
}

static void spell(struct buffer *out, const char *symbol, enum form form)
{
    struct name name;
    name_read(&name, symbol);
    name_expression(out, &name, form == FORM_CAST);
    name_free(&name);
}

static bool is_blamed(const char *log, const char *symbol, enum form form)
{
    struct buffer expression = {0};
    struct buffer line = {0};
    spell(&expression, symbol, form);
    buffer_printf(&line, EXPRESSION_LINE, buffer_text(&expression));
    bool blamed = strstr(log, buffer_text(&line)) != NULL;
    buffer_free(&expression);
    buffer_free(&line);
    return blamed;
}

/* An overloaded template needs a cast. An instance that still fails is left out, since the file may
 * only share a word with it, or lack a type that only the program has. */
static bool change_forms(const struct swap_file *file, const struct compiled_file *compiled,
                         enum form *forms, const char *log)
{
    const char *const *symbols = compiled->templates.items;
    bool changed = false;
    for (size_t i = 0; i < compiled->templates.count; i++) {
        if (forms[i] == FORM_NONE || !is_blamed(log, symbols[i], forms[i]))
            continue;
        changed = true;
        if (++forms[i] == FORM_NONE) {
            struct buffer expression = {0};
            spell(&expression, symbols[i], FORM_PLAIN);
            message("%s: it does not give %s, which the program launches; is a type missing?",
                    swap_file_path(file), buffer_text(&expression));
            buffer_free(&expression);
        }
    }
    return changed;
}

static bool run_with_templates(struct compiler_job job, const struct compiled_file *compiled,
                               const enum form *forms, struct compiler_output *output,
                               struct error *error)
{
    const char *const *symbols = compiled->templates.items;
    struct texts expressions = {0};
    for (size_t i = 0; i < compiled->templates.count; i++) {
        struct buffer expression = {0};
        if (forms[i] != FORM_NONE)
            spell(&expression, symbols[i], forms[i]);
        list_add(&expressions, &expression);
    }
    job.expressions = list_end(&expressions);
    bool done = run(job, output, error);
    list_free(&expressions);
    return done;
}

static bool compile_file(const struct swap_file *file, const struct compiled_file *compiled,
                         struct compiler_output *output, struct error *error)
{
    enum form *forms = calloc(compiled->templates.count + 1, sizeof *forms);
    if (!forms)
        return error_set(error, "out of memory");
    struct buffer text = {0};
    struct texts options = {0};
    place_source(&text, file, compiled, file->file_name, 0);
    struct compiler_job job = {.name = swap_file_path(file), .source = buffer_text(&text)};
    job.architecture = read_options(&options, job.source) ? 0 : (int)compiled->architecture;
    job.options = list_end(&options);

    bool done = false;
    do
        done = run_with_templates(job, compiled, forms, output, error);
    while (!done && text_starts_with(error->text, EXPRESSIONS_FILE)
           && change_forms(file, compiled, forms, buffer_text(&output->log)));
    list_free(&options);
    buffer_free(&text);
    free(forms);
    return done;
}

bool source_compile(const struct swap_file *file, const struct compiled_file *compiled,
                    struct compiler_output *output, struct error *error)
{
    return (file->kind == SWAP_FILE_SAVED_SOURCE ? compile_saved_source
                                                 : compile_file)(file, compiled, output, error);
}
