/* CUPATCH_DEBUG_INFO: adds what a debugger needs to NVRTC's options and to the driver's JIT. */
#include <elf.h>
#include <string.h>

#include "base/lock.h"
#include "base/text.h"
#include "cuda/compiler.h"
#include "format/saved_source/saved_source.h"
#include "model/tool.h"

#define MAX_JIT_OPTIONS 64

/* The program's JIT options and one more. The driver writes its answers into `values`. */
struct jit_list {
    struct jit_options given;
    unsigned count;
    int names[MAX_JIT_OPTIONS];
    void *values[MAX_JIT_OPTIONS];
};

enum scratch {
    OPTIONS,
    GIVEN_COUNT,
    GIVEN_OPTIONS,
};

static const char *setting;
static int jit_option;
static struct map list_of_link;

static void set_count(struct cupatch_call *call, unsigned index, size_t count)
{
    *(unsigned *)cupatch_argument(call, index) = (unsigned)count;
}

static void before_compile(struct cupatch_call *call)
{
    int count = (int)unsigned_argument(call, 1);
    const char *const *given = pointer_argument(call, 2);
    struct compiler_options options = {0};
    if (count == 0 || (count > 0 && given))
        options = compiler_debug_options(setting, given, (size_t)count);
    call->scratch[OPTIONS] = (uintptr_t)options.items;
    call->scratch[GIVEN_COUNT] = (unsigned)count;
    call->scratch[GIVEN_OPTIONS] = (uintptr_t)given;
    if (options.count > 0 && !options.failed) {
        set_count(call, 1, options.count);
        set_pointer_argument(call, 2, options.items);
    }
}

static void after_compile(struct cupatch_call *call)
{
    void *given = (void *)call->scratch[GIVEN_OPTIONS];
    bool changed = pointer_argument(call, 2) != given;
    set_count(call, 1, call->scratch[GIVEN_COUNT]);
    set_pointer_argument(call, 2, given);
    free((void *)call->scratch[OPTIONS]);
    if (!changed || call->result == 0)
        return;
    dispatch_again(call);
    if (call->result == 0)
        compiler_note_debug_refusal("NVRTC");
}

/* PTX that was compiled without the information gains nothing, and would only run slower. */
static bool is_ptx_for_debugger(const void *address)
{
    struct device_code image;
    return bare_image_find(address, &image) && strncmp(image.bytes, ELFMAG, SELFMAG) != 0
        && strstr(image.bytes, jit_option == CU_JIT_GENERATE_DEBUG_INFO ? ", debug" : ".file");
}

static struct jit_list *extend(struct jit_options given)
{
    bool usable =
        given.count < MAX_JIT_OPTIONS && (given.count == 0 || (given.names && given.values));
    struct jit_list *list = usable ? malloc(sizeof *list) : NULL;
    if (!list)
        return NULL;
    unsigned place = given.count;
    for (unsigned i = 0; i < given.count; i++) {
        list->names[i] = given.names[i];
        list->values[i] = given.values[i];
        place = given.names[i] == jit_option ? i : place;
    }
    list->given = given;
    list->count = given.count + (place == given.count);
    list->names[place] = jit_option;
    list->values[place] = (void *)1;
    return list;
}

/* Only answers are written: a list without any may be gone, or read-only. */
static void pass_answers(struct jit_list *list)
{
    for (unsigned i = 0; list && i < list->given.count; i++) {
        int name = list->names[i];
        if (name == CU_JIT_THREADS_PER_BLOCK || name == CU_JIT_WALL_TIME
            || name == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES
            || name == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            list->given.values[i] = list->values[i];
    }
}

/* The answers of a first try would shorten the logs of the second. */
static void module_loading(struct module_load *load)
{
    struct jit_list *list =
        load->image && is_ptx_for_debugger(load->image) ? extend(load->jit) : NULL;
    if (!list)
        return;
    struct module_load extended = *load;
    extended.jit = (struct jit_options){list->count, list->names, list->values};
    if ((load->result = module_load(&extended)) == 0)
        pass_answers(list);
    else if ((load->result = module_load(load)) == 0)
        compiler_note_debug_refusal("the driver's JIT");
    load->answered = true;
    free(list);
}

static void keep_list(const void *link, struct jit_list *list)
{
    global_lock();
    free(map_get(&list_of_link, (uintptr_t)link));
    map_put(&list_of_link, (uintptr_t)link, list);
    global_unlock();
}

static void set_link_options(struct cupatch_call *call, struct jit_options options)
{
    set_count(call, 0, options.count);
    set_pointer_argument(call, 1, options.names);
    set_pointer_argument(call, 2, options.values);
}

static void before_link(struct cupatch_call *call)
{
    struct jit_list *list = extend(jit_options_of(call));
    call->scratch[0] = (uintptr_t)list;
    if (list)
        set_link_options(call, (struct jit_options){list->count, list->names, list->values});
}

/* A link answers into its list for as long as it lasts. */
static void after_link(struct cupatch_call *call)
{
    struct jit_list *list = (struct jit_list *)call->scratch[0];
    if (list)
        set_link_options(call, list->given);
    pass_answers(list);
    if (call_succeeded(call))
        keep_list(output_argument(call, 3), list);
    else
        free(list);
}

static void after_link_step(struct cupatch_call *call)
{
    pass_answers(map_get(&list_of_link, (uintptr_t)pointer_argument(call, 0)));
}

static void end_link(struct cupatch_call *call)
{
    if (pointer_argument(call, 0))
        keep_list(pointer_argument(call, 0), NULL);
}

static const struct call_handler calls[MEANING_COUNT] = {
    [MEANING_COMPILES] = {before_compile, after_compile},
    [MEANING_CREATES_LINK] = {before_link, after_link},
    [MEANING_ADDS_LINK_DATA] = {NULL, after_link_step},
    [MEANING_ADDS_LINK_FILE] = {NULL, after_link_step},
    [MEANING_COMPLETES_LINK] = {NULL, after_link_step},
    [MEANING_DESTROYS_LINK] = {end_link, NULL},
};

static enum tool_outcome start(const struct settings *settings, struct error *error)
{
    (void)error;
    setting = settings_text(settings, SETTING_DEBUG_INFO);
    jit_option =
        text_is_word(setting, "full") ? CU_JIT_GENERATE_DEBUG_INFO : CU_JIT_GENERATE_LINE_INFO;
    return TOOL_STARTED;
}

const struct tool debug_info_tool = {
    .setting = SETTING_DEBUG_INFO,
    .start = start,
    .calls = &calls,
    .module_loading = module_loading,
};
