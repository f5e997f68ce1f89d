/*
 * Neither PTX nor a cubin says what is const. So the source is compiled once more, with a question
 * about each variable at its end, and the answers come back in the names of empty kernels. A
 * function's static variable cannot be named from there, and debug information leaves it out. It is
 * a table if it has an initial value and the code only reads it.
 */
#include "cuda/replace/replace.h"

#include <stdio.h>
#include <string.h>

#include "format/saved_source/saved_source.h"

#define QUESTIONS_FILE "__cupatch_questions"
#define ANSWER_SYMBOL "16__cupatch_answerILi%zuELi1EE"

static const char preamble[] =
    "\n\ntemplate <class> struct __cupatch_type { enum { __is_fixed = 0 }; };\n"
    "template <class _T> struct __cupatch_type<const _T> { enum { __is_fixed = 1 }; };\n"
    "template <class _T> struct __cupatch_type<const volatile _T> { enum { __is_fixed = 0 }; };\n"
    "template <int, int> __global__ void __cupatch_answer() {}\n"
    "#line 1 \"" QUESTIONS_FILE "\"\n";

struct question {
    struct name name;
    bool has_value;
    bool can_be_named;
};

struct questions ARRAY(struct question);

static uintptr_t key_of(const struct name *name)
{
    return content_hash(buffer_text(&name->text), name->text.size);
}

bool tables_have(const struct map *names, const struct name *name)
{
    return map_get(names, key_of(name)) != NULL;
}

static struct ptx_text whole(const struct buffer *ptx)
{
    return (struct ptx_text){buffer_text(ptx), ptx->size};
}

/* False for one that is nobody's state in any case. Free the name either way. */
static bool read_question(struct question *question, const struct ptx_variable *variable)
{
    struct buffer text = {0};
    buffer_append(&text, variable->name.start, variable->name.size);
    const char *symbol = buffer_text(&text);
    name_read(&question->name, symbol);
    question->has_value = variable->value.start != NULL;
    question->can_be_named = !symbol_is_local(symbol);
    bool matters = !symbol_is_compilers(symbol) && !name_is_template_member(&question->name);
    buffer_free(&text);
    return matters;
}

/* A variable that nothing mentions again is no state. Headers leave many of them behind. */
static void list_questions(struct questions *questions, struct file_code *code, struct ptx_text ptx)
{
    struct ptx_variable variable;
    while (ptx_next_variable(&ptx, &variable)) {
        struct question question;
        bool matters = read_question(&question, &variable);
        bool is_used =
            matters && memmem(ptx.start, ptx.size, variable.name.start, variable.name.size);
        if (matters && !is_used)
            map_put(&code->tables, key_of(&question.name), code);
        if (!is_used || variable.is_constant || !(question.can_be_named || question.has_value)
            || !array_push(questions, question))
            name_free(&question.name);
    }
}

/* A macro may have taken over a name, say. Each question has the line of its number. */
static bool drop_refused(struct questions *questions, const char *log)
{
    bool any = false;
    for (const char *at = log; (at = strstr(at, QUESTIONS_FILE "("));) {
        at += strlen(QUESTIONS_FILE "(");
        size_t index = strtoul(at, NULL, 10) - 1;
        if (index < questions->count && questions->items[index].can_be_named) {
            questions->items[index].can_be_named = false;
            any = true;
        }
    }
    return any;
}

static bool ask(const struct questions *questions, struct compiler_job job,
                struct compiler_output *output, struct error *error)
{
    struct buffer source = {0};
    buffer_printf(&source, "%s%s", job.source, preamble);
    for (size_t i = 0; i < questions->count; i++) {
        if (questions->items[i].can_be_named)
            buffer_printf(&source,
                          "template __global__ void __cupatch_answer<%zu, "
                          "__cupatch_type<decltype(::%s)>::__is_fixed>();",
                          i, buffer_text(&questions->items[i].name.text));
        buffer_putc(&source, '\n');
    }
    job.source = buffer_text(&source);
    job.stops_at_ptx = true;
    compiler_output_free(output);
    bool done =
        source.failed ? error_set(error, "out of memory") : compiler_run(&job, output, error);
    buffer_free(&source);
    return done;
}

/* By key, what the code does with each variable, plus one. A __constant__ is the program's to
 * write, also where the first compilation had it in memory. */
static void list_uses(struct map *uses, const struct questions *questions, struct ptx_text ptx)
{
    ARRAY_EACH (question, questions)
        map_put(uses, key_of(&question->name), (void *)(VARIABLE_ONLY_READ + 1));
    struct ptx_variable variable;
    for (struct ptx_text rest = ptx; ptx_next_variable(&rest, &variable);) {
        struct question question;
        if (read_question(&question, &variable) && tables_have(uses, &question.name)) {
            uintptr_t use =
                variable.is_constant ? VARIABLE_WRITTEN : ptx_variable_use(ptx, variable.name);
            if (use + 1 > (uintptr_t)map_get(uses, key_of(&question.name)))
                map_put(uses, key_of(&question.name), (void *)(use + 1));
        }
        name_free(&question.name);
    }
}

/* What is const can still be written, in a mutable member. */
static void take_answers(struct file_code *code, const struct questions *questions,
                         const struct buffer *ptx)
{
    struct map uses = {0};
    list_uses(&uses, questions, whole(ptx));
    for (size_t i = 0; i < questions->count; i++) {
        const struct question *question = &questions->items[i];
        uintptr_t key = key_of(&question->name);
        uintptr_t use = (uintptr_t)map_get(&uses, key) - 1;
        char yes[64];
        snprintf(yes, sizeof yes, ANSWER_SYMBOL, i);
        if (use > VARIABLE_ESCAPES
            || !(question->can_be_named ? strstr(buffer_text(ptx), yes) != NULL
                                        : question->has_value))
            continue;
        bool sure = question->can_be_named || use == VARIABLE_ONLY_READ;
        map_put(sure ? &code->tables : &code->doubtful, key, code);
    }
    map_free(&uses);
}

bool tables_find(struct file_code *code, const struct compiler_job *job, const struct buffer *ptx,
                 struct error *error)
{
    struct questions questions = {0};
    struct compiler_output output = {0};
    list_questions(&questions, code, whole(ptx));
    bool done = questions.count == 0 || ask(&questions, *job, &output, error);
    while (!done && drop_refused(&questions, buffer_text(&output.log)))
        done = ask(&questions, *job, &output, error);
    if (done)
        take_answers(code, &questions, &output.ptx);
    compiler_output_free(&output);
    ARRAY_EACH (question, &questions)
        name_free(&question->name);
    array_free(&questions);
    return done;
}
