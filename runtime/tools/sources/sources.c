/* CUPATCH_SOURCES: follows NVRTC's programs, and their images as far as the driver. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/map.h"
#include "base/text.h"
#include "format/saved_source/saved_source.h"
#include "model/tool.h"
#include "tools/sources/program.h"

enum create_parameter {
    CREATE_SOURCE = 1,
    CREATE_NAME,
    CREATE_HEADER_COUNT,
    CREATE_HEADERS,
    CREATE_HEADER_NAMES,
};

enum scratch {
    PROGRAM,
    GIVEN_SOURCE,
    GIVEN_HEADERS,
};

enum compile_scratch {
    OPTIONS,
    GIVEN_OPTIONS,
};

static struct buffer folder;
static struct map programs;
static struct map recipe_files;
static struct map recipe_of_origin;
static struct map recipe_of_link;
static atomic_bool made_an_image;

static bool store(struct map *map, uintptr_t key, const void *value)
{
    global_lock();
    bool stored = key && map_put(map, key, (void *)value);
    global_unlock();
    return stored;
}

static struct program *program_of(const struct cupatch_call *call)
{
    return map_get(&programs, (uintptr_t)pointer_argument(call, 0));
}

static void before_create(struct cupatch_call *call)
{
    const char *source = pointer_argument(call, CREATE_SOURCE);
    const char *const *headers = pointer_argument(call, CREATE_HEADERS);
    struct program *program = program_new(folder.data, source, pointer_argument(call, CREATE_NAME),
                                          (int)unsigned_argument(call, CREATE_HEADER_COUNT),
                                          headers, pointer_argument(call, CREATE_HEADER_NAMES));
    call->scratch[PROGRAM] = (uintptr_t)program;
    call->scratch[GIVEN_SOURCE] = (uintptr_t)source;
    call->scratch[GIVEN_HEADERS] = (uintptr_t)headers;
    if (program)
        set_pointer_argument(call, CREATE_SOURCE, program->parts[0].placed.data);
    if (program && program->part_count > 1)
        set_pointer_argument(call, CREATE_HEADERS, program->placed_headers);
}

static void after_create(struct cupatch_call *call)
{
    struct program *program = (struct program *)call->scratch[PROGRAM];
    set_pointer_argument(call, CREATE_SOURCE, (void *)call->scratch[GIVEN_SOURCE]);
    set_pointer_argument(call, CREATE_HEADERS, (void *)call->scratch[GIVEN_HEADERS]);
    if (!call_succeeded(call) || !store(&programs, (uintptr_t)output_argument(call, 0), program))
        program_free(program);
}

static void before_destroy(struct cupatch_call *call)
{
    uintptr_t handle = (uintptr_t)output_argument(call, 0);
    struct program *program = map_get(&programs, handle);
    if (program && store(&programs, handle, NULL))
        program_free(program);
}

static void added_expression(struct cupatch_call *call)
{
    struct program *program = program_of(call);
    if (program && call_succeeded(call))
        recipe_add(&program->expressions, RECIPE_EXPRESSION, pointer_argument(call, 1));
}

static bool asks_for_pch(const char *const *options, int count)
{
    static const char *const names[] = {"pch", "create-pch", "use-pch"};
    for (int i = 0; options && i < count; i++) {
        for (size_t j = 0; options[i] && options[i][0] == '-' && j < COUNT_OF(names); j++) {
            if (text_starts_with(options[i] + strspn(options[i], "-"), names[j]))
                return true;
        }
    }
    return false;
}

/* NVRTC warns that our #line ends the precompiled part, even where nothing is left to put there. */
static void silence_pch_warning(struct cupatch_call *call, const char *const *given, int count)
{
    const char **options = calloc((size_t)count + 1, sizeof *options);
    if (!options)
        return;
    memcpy(options, given, (size_t)count * sizeof *options);
    options[count] = "--diag-suppress=20283";
    call->scratch[OPTIONS] = (uintptr_t)options;
    call->scratch[GIVEN_OPTIONS] = (uintptr_t)given;
    *(int *)cupatch_argument(call, 1) = count + 1;
    set_pointer_argument(call, 2, options);
}

static void restore_options(struct cupatch_call *call)
{
    if (call->scratch[OPTIONS]) {
        *(int *)cupatch_argument(call, 1) -= 1;
        set_pointer_argument(call, 2, (void *)call->scratch[GIVEN_OPTIONS]);
        free((void *)call->scratch[OPTIONS]);
    }
}

static void before_compile(struct cupatch_call *call)
{
    struct program *program = program_of(call);
    int count = (int)unsigned_argument(call, 1);
    const char *const *options = pointer_argument(call, 2);
    call->scratch[OPTIONS] = 0;
    if (program)
        program_save(program, count, options);
    if (program && asks_for_pch(options, count))
        silence_pch_warning(call, options, count);
}

static void after_compile(struct cupatch_call *call)
{
    restore_options(call);
    struct program *program = program_of(call);
    void *handle = pointer_argument(call, 0);
    int (*get_size)(void *, size_t *) = (void *)model_function("nvrtcGetProgramLogSize");
    int (*get_log)(void *, char *) = (void *)model_function("nvrtcGetProgramLog");
    size_t size = 0;
    if (!program || !get_size || !get_log || get_size(handle, &size) != 0)
        return;
    char *log = calloc(1, size + 1);
    if (log && get_log(handle, log) == 0)
        program_take_log(program, log);
    free(log);
}

/* Answers for a program that has a log of its own, and gives the place for the answer. */
static void *answer_about_log(struct cupatch_call *call)
{
    const struct program *program = program_of(call);
    void *answer = program && program->log.size > 0 ? pointer_argument(call, 1) : NULL;
    if (answer)
        cupatch_skip(call, 0);
    return answer;
}

static void get_log_size(struct cupatch_call *call)
{
    size_t *size = answer_about_log(call);
    if (size)
        *size = program_of(call)->log.size + 1;
}

static void get_log(struct cupatch_call *call)
{
    char *log = answer_about_log(call);
    if (log)
        memcpy(log, program_of(call)->log.data, program_of(call)->log.size + 1);
}

static void got_image(struct cupatch_call *call)
{
    const struct program *program = program_of(call);
    if (!program || !call_succeeded(call))
        return;
    made_an_image = true;
    global_lock();
    const char *recipe_file = map_intern(&recipe_files, buffer_text(&program->recipe_file));
    global_unlock();
    store(&recipe_of_origin, bare_image_hash(pointer_argument(call, 1)), recipe_file);
}

/* A program that compiles nothing is spared the hashing. */
static uint64_t origin_if_needed(const void *image)
{
    return made_an_image ? bare_image_hash(image) : 0;
}

static void added_to_link(struct cupatch_call *call)
{
    uint64_t origin = call_succeeded(call) ? origin_if_needed(pointer_argument(call, 2)) : 0;
    const char *recipe_file = map_get(&recipe_of_origin, origin);
    if (recipe_file)
        store(&recipe_of_link, (uintptr_t)pointer_argument(call, 0), recipe_file);
}

static void linked(struct cupatch_call *call)
{
    const char *recipe_file = map_get(&recipe_of_link, (uintptr_t)pointer_argument(call, 0));
    if (recipe_file && call_succeeded(call))
        store(&recipe_of_origin, bare_image_hash(output_argument(call, 1)), recipe_file);
}

static void end_link(struct cupatch_call *call)
{
    store(&recipe_of_link, (uintptr_t)pointer_argument(call, 0), NULL);
}

static void module_loaded(struct module *module, const struct module_load *load)
{
    (void)module;
    uint64_t origin = load->given ? origin_if_needed(load->given) : 0;
    const char *recipe_file = map_get(&recipe_of_origin, origin);
    if (recipe_file)
        image_list_add(folder.data, recipe_file, origin);
}

static const struct call_handler calls[MEANING_COUNT] = {
    [MEANING_CREATES_PROGRAM] = {before_create, after_create},
    [MEANING_DESTROYS_PROGRAM] = {before_destroy, NULL},
    [MEANING_ADDS_EXPRESSION] = {NULL, added_expression},
    [MEANING_COMPILES] = {before_compile, after_compile},
    [MEANING_GETS_LOG_SIZE] = {get_log_size, NULL},
    [MEANING_GETS_LOG] = {get_log, NULL},
    [MEANING_GETS_IMAGE] = {NULL, got_image},
    [MEANING_ADDS_LINK_DATA] = {NULL, added_to_link},
    [MEANING_COMPLETES_LINK] = {NULL, linked},
    [MEANING_DESTROYS_LINK] = {end_link, NULL},
};

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    const char *value = settings_text(settings, SETTING_SOURCES);
    struct error cause;
    if (!folder_make(&folder, value, &(bool){false}, &cause))
        return error_set(error, "CUPATCH_SOURCES=%s: %s", value, cause.text);
    return TOOL_STARTED;
}

const struct tool sources_tool = {
    .setting = SETTING_SOURCES,
    .start = start,
    .calls = &calls,
    .module_loaded = module_loaded,
};
