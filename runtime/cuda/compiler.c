#include "cuda/compiler.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cuda/nvrtc.h"
#include "cuda/source_file.h"

#define FIRST_WITH_A_CACHE 12090
#define MAX_ARCHITECTURES 128

/* NVRTC has no C library's headers, though it has the functions that device code takes from them.
 * The integers must be those that the toolkit's own headers define under NVRTC. */
#define INTEGERS                                                                                   \
    "typedef signed char int8_t; typedef unsigned char uint8_t;\n"                                 \
    "typedef short int16_t; typedef unsigned short uint16_t;\n"                                    \
    "typedef int int32_t; typedef unsigned uint32_t;\n"                                            \
    "typedef long long int64_t; typedef unsigned long long uint64_t;\n"                            \
    "typedef int64_t intptr_t; typedef uint64_t uintptr_t;\n"
#define INTEGERS_IN_STD "#include <stdint.h>\nnamespace std {\n" INTEGERS "}\n"
#define MATH_IN_STD                                                                                \
    "namespace std {\n"                                                                            \
    "using ::abs; using ::fabs; using ::fmin; using ::fmax; using ::fmod; using ::fma;\n"          \
    "using ::floor; using ::ceil; using ::round; using ::trunc; using ::isnan; using ::isinf;\n"   \
    "using ::sqrt; using ::pow; using ::exp; using ::exp2; using ::log; using ::log2;\n"           \
    "using ::sin; using ::cos; using ::tan; using ::atan2; using ::tanh; using ::erf; }\n"
#define SIZES_IN_STD "namespace std { using ::size_t; using ::ptrdiff_t; }\n"

static const struct {
    const char *name;
    const char *text;
} stand_ins[] = {
    {"stdint.h", INTEGERS}, {"cstdint", INTEGERS_IN_STD},
    {"stddef.h", ""},       {"cstddef", SIZES_IN_STD},
    {"assert.h", ""},       {"cassert", ""},
    {"math.h", ""},         {"cmath", MATH_IN_STD},
    {"stdio.h", ""},        {"cstdio", ""},
    {"stdlib.h", ""},       {"cstdlib", ""},
    {"string.h", ""},       {"cstring", ""},
};

static int count_of(const char *const *list)
{
    int count = 0;
    while (list && list[count])
        count++;
    return count;
}

/* A GPU that is newer than the compiler gets PTX of the newest kind, for its driver to finish. */
static void name_architecture(struct buffer *out, const struct nvrtc *nvrtc,
                              const struct compiler_job *job)
{
    int wanted = job->architecture;
    int known[MAX_ARCHITECTURES];
    int count = 0;
    if (nvrtc->count_architectures(&count) != 0 || count > MAX_ARCHITECTURES
        || nvrtc->list_architectures(known) != 0)
        count = 0;

    int best = 0;
    for (int i = 0; i < count; i++) {
        if (known[i] <= wanted && known[i] > best)
            best = known[i];
    }
    bool too_new = best > 0 && best < wanted;
    buffer_printf(out, "-arch=%s_%d", too_new || job->stops_at_ptx ? "compute" : "sm",
                  too_new ? best : wanted);
}

static int compile(const struct nvrtc *nvrtc, void *program, const struct compiler_job *job)
{
    struct buffer architecture = {0};
    struct compiler_options options = {0};
    if (job->architecture > 0) {
        name_architecture(&architecture, nvrtc, job);
        array_push(&options, buffer_text(&architecture));
    }
    for (int i = 0; i < count_of(job->options); i++)
        array_push(&options, job->options[i]);
    for (const char *const *include = nvrtc->includes; *include; include++)
        array_push(&options, *include);
    /* The cache is the driver's: NVRTC would start it, with calls that pass for the program's. */
    if (nvrtc->version >= FIRST_WITH_A_CACHE)
        array_push(&options, "-no-cache");

    int result = 0;
    for (int i = 0; result == 0 && i < count_of(job->expressions); i++)
        result = nvrtc->add_expression(program, job->expressions[i]);
    if (result == 0)
        result = nvrtc->compile(program, (int)options.count, options.items);
    array_free(&options);
    buffer_free(&architecture);
    return result;
}

static bool fetch(struct buffer *out, const struct nvrtc_product *product, void *program)
{
    size_t size = 0;
    char *bytes = product->size(program, &size) == 0 && size > 0 ? buffer_extend(out, size) : NULL;
    if (bytes && product->get(program, bytes) == 0)
        return true;
    buffer_free(out);
    return false;
}

/* Warnings and the lines that they quote may come first. */
static bool blame(const char *log, const char *otherwise, struct error *error)
{
    const char *line = log;
    for (; *line; line += strcspn(line, "\n"), line += strspn(line, "\n")) {
        const char *word = *line == ' ' ? NULL : strstr(line, "error");
        const char *warning = strstr(line, "warning");
        if (word && word < line + strcspn(line, "\n") && !(warning && warning < word))
            break;
    }
    line = *line ? line : *log ? log : otherwise;
    return error_set(error, "%.*s", (int)strcspn(line, "\n"), line);
}

static bool take_image(const struct nvrtc *nvrtc, void *program, struct compiler_output *output,
                       struct error *error)
{
    fetch(&output->ptx, &nvrtc->ptx, program);
    if (fetch(&output->image, &nvrtc->cubin, program))
        return true;
    output->is_ptx = fetch(&output->image, &nvrtc->ptx, program) && output->image.size > 1;
    return output->is_ptx || error_set(error, "its options ask for neither machine code nor PTX");
}

static int create(const struct nvrtc *nvrtc, void **program, const struct compiler_job *job,
                  const struct source_tree *tree)
{
    struct ARRAY(const char *) names = {0}, texts = {0};
    size_t given = job->header_names ? (size_t)count_of(job->header_names) : COUNT_OF(stand_ins);
    for (size_t i = 0; i < given; i++) {
        array_push(&names, job->header_names ? job->header_names[i] : stand_ins[i].name);
        array_push(&texts, job->header_names ? job->header_texts[i] : stand_ins[i].text);
    }
    for (size_t i = 1; i < tree->texts.count; i++) {
        array_push(&names, tree->paths.items[i]);
        array_push(&texts, tree->texts.items[i]);
    }
    int result = nvrtc->create(program, tree->texts.count > 0 ? tree->texts.items[0] : job->source,
                               job->name, names.failed || texts.failed ? 0 : (int)names.count,
                               texts.items, names.items);
    array_free(&names);
    array_free(&texts);
    return result;
}

static bool attempt(const struct nvrtc *nvrtc, const struct compiler_job *job,
                    const struct source_tree *tree, struct compiler_output *output,
                    struct error *error)
{
    void *program = NULL;
    int result = create(nvrtc, &program, job, tree);
    if (result != 0)
        return blame("", nvrtc->error_text(result), error);

    result = compile(nvrtc, program, job);
    fetch(&output->log, &nvrtc->log, program);
    bool done = result == 0 ? take_image(nvrtc, program, output, error)
                            : blame(buffer_text(&output->log), nvrtc->error_text(result), error);
    nvrtc->destroy(&program);
    return done;
}

/* NVRTC reads headers by itself. Only if it fails are they looked at, for how they were saved. */
bool compiler_run(const struct compiler_job *job, struct compiler_output *output,
                  struct error *error)
{
    const struct nvrtc *nvrtc = nvrtc_open(error);
    struct source_tree tree = {0};
    bool done = nvrtc && attempt(nvrtc, job, &tree, output, error);
    if (nvrtc && !done && source_tree_read(&tree, job, error) && tree.mended) {
        compiler_output_free(output);
        done = attempt(nvrtc, job, &tree, output, error);
    }
    source_tree_free(&tree);
    return done;
}

static bool is_either(const char *option, const char *brief, const char *name)
{
    return option && (strcmp(option, brief) == 0 || strcmp(option, name) == 0);
}

/* NVRTC refuses an option that comes twice, and warns of line information beside -G. */
struct compiler_options compiler_debug_options(const char *setting, const char *const *options,
                                               size_t count)
{
    struct compiler_options extended = {0};
    bool has_full = false;
    for (size_t i = 0; i < count; i++) {
        has_full |= is_either(options[i], "-G", "--device-debug");
        if (!is_either(options[i], "-lineinfo", "--generate-line-info"))
            array_push(&extended, options[i]);
    }
    if (!has_full)
        array_push(&extended, text_is_word(setting, "full") ? "-G" : "-lineinfo");
    return extended;
}

void compiler_note_debug_refusal(const char *compiler)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&reported))
        message("CUPATCH_DEBUG_INFO: %s fails with the added option and works without it, so this "
                "and maybe later code is compiled as it would be without the setting",
                compiler);
}

void compiler_output_free(struct compiler_output *output)
{
    buffer_free(&output->image);
    buffer_free(&output->ptx);
    buffer_free(&output->log);
}
