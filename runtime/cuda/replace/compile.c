#include "cuda/replace/replace.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cuda/source_file.h"

#define CONSTANTS_IN_MEMORY "#undef __constant__\n#define __constant__ __device__\n#line 1\n"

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

/* An instance that the program launches. */
struct instance {
    const char *symbol;
    enum form form;
};

struct instances ARRAY(struct instance);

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

static bool run_as_asked(struct compiler_job job, const char *setting,
                         struct compiler_output *output, struct error *error)
{
    size_t count = 0;
    while (job.options[count])
        count++;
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

static bool run(struct file_code *code, const struct compiler_job *job,
                struct compile_wishes wishes, struct compiler_output *output, struct error *error)
{
    struct buffer source = {0};
    buffer_printf(&source, "%s%s", wishes.constants_in_memory ? CONSTANTS_IN_MEMORY : "",
                  job->source);
    struct compiler_job changed = *job;
    changed.source = buffer_text(&source);
    bool done = (!source.failed || error_set(error, "out of memory"))
             && run_as_asked(changed, wishes.debug_info, output, error)
             && tables_find(code, job, &output->ptx, error)
             && file_code_take(code, &output->image, error);
    buffer_free(&source);
    return done;
}

bool file_code_compile_job(struct file_code *code, const struct compiler_job *job,
                           struct compile_wishes wishes, struct error *error)
{
    struct compiler_output output = {0};
    bool done = run(code, job, wishes, &output, error);
    compiler_output_free(&output);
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
static bool change_forms(struct instances *instances, const char *path, const char *log)
{
    bool changed = false;
    ARRAY_EACH (each, instances) {
        if (each->form == FORM_NONE || !is_blamed(log, each->symbol, each->form))
            continue;
        changed = true;
        if (++each->form == FORM_NONE) {
            struct buffer expression = {0};
            spell(&expression, each->symbol, FORM_PLAIN);
            message("%s: it does not give %s, which the program launches; is a type missing?", path,
                    buffer_text(&expression));
            buffer_free(&expression);
        }
    }
    return changed;
}

static const char *const *list_expressions(struct texts *expressions,
                                           const struct instances *instances)
{
    list_free(expressions);
    ARRAY_EACH (each, instances) {
        struct buffer expression = {0};
        if (each->form != FORM_NONE)
            spell(&expression, each->symbol, each->form);
        list_add(expressions, &expression);
    }
    return list_end(expressions);
}

bool file_code_compile(struct file_code *code, const char *path, const char *text,
                       const char *const *templates, size_t template_count,
                       struct compile_wishes wishes, struct error *error)
{
    struct instances instances = {0};
    for (size_t i = 0; i < template_count; i++)
        array_push(&instances, {templates[i], FORM_PLAIN});
    struct texts options = {0};
    struct compiler_job job = {.name = path, .source = text};
    job.architecture = read_options(&options, text) ? 0 : (int)code->architecture;
    job.options = list_end(&options);
    code->source = strdup(basename(path));

    struct texts expressions = {0};
    struct compiler_output output = {0};
    bool done = false;
    do {
        job.expressions = list_expressions(&expressions, &instances);
        done = run(code, &job, wishes, &output, error);
    } while (!done && text_starts_with(error->text, EXPRESSIONS_FILE)
             && change_forms(&instances, path, buffer_text(&output.log)));
    compiler_output_free(&output);
    list_free(&expressions);
    list_free(&options);
    array_free(&instances);
    return done;
}
