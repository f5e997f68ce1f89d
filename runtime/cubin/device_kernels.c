#include "cubin/internal.h"

#include <string.h>

#define ALIGNED_MALLOC "__cuda_syscall_aligned_malloc"

/* The driver's functions that work on the device heap. */
static const char *const heap_functions[] = {"malloc", "free", ALIGNED_MALLOC};

struct called_function {
    size_t last_call; /* calls count from 1 */
    bool allocates;
};

struct function_call {
    size_t caller;
    size_t previous; /* call of the same callee; 0 if there is none */
};

/* Leads from each function to its callers. */
struct call_graph {
    struct ARRAY(struct called_function) functions;
    struct ARRAY(struct function_call) calls;
    struct ARRAY(size_t) allocating;
};

struct ptx_functions ARRAY(struct ptx_function);

static bool imports(enum image_kind kind, const struct buffer *code, const char *name)
{
    struct cubin cubin;
    struct error ignored;
    if (kind == IMAGE_PTX)
        return ptx_imports(buffer_text(code), code->size, name);
    return cubin_open(&cubin, code->data, code->size, &ignored) && cubin_imports(&cubin, name);
}

bool device_code_allocates(enum image_kind kind, const struct buffer *code)
{
    for (size_t i = 0; i < COUNT_OF(heap_functions); i++) {
        if (imports(kind, code, heap_functions[i]))
            return true;
    }
    return false;
}

static void add_call(struct call_graph *graph, size_t caller, size_t callee)
{
    size_t *last_call = &graph->functions.items[callee].last_call;
    if (array_push(&graph->calls, {caller, *last_call}))
        *last_call = graph->calls.count;
}

static void mark_allocating(struct call_graph *graph, size_t function)
{
    if (!graph->functions.items[function].allocates)
        array_push(&graph->allocating, function);
    graph->functions.items[function].allocates = true;
}

/* Marks every function that can reach a marked one. */
static void mark_callers(struct call_graph *graph)
{
    for (size_t i = 0; i < graph->allocating.count; i++) {
        size_t call = graph->functions.items[graph->allocating.items[i]].last_call;
        for (; call > 0; call = graph->calls.items[call - 1].previous)
            mark_allocating(graph, graph->calls.items[call - 1].caller);
    }
}

static void add_kernel(struct device_kernels *kernels, const char *name, size_t size,
                       bool allocates)
{
    char *copy = strndup(name, size);
    if (!copy || !array_push(&kernels->list, {copy, allocates})) {
        kernels->list.failed = true;
        free(copy);
    }
}

/* The direct calls come first in the section, between two pairs that are no symbols. */
static void add_section_calls(struct call_graph *graph, const struct cubin_section *section)
{
    uint32_t call[2];
    for (size_t at = sizeof call; at + sizeof call <= section->size; at += sizeof call) {
        memcpy(call, section->bytes + at, sizeof call);
        if (call[0] >= graph->functions.count || call[1] >= graph->functions.count)
            break;
        add_call(graph, call[0], call[1]);
    }
}

/* The linker notes which imports a kernel reaches. Until it has run, only the calls tell. */
static void add_cubin_calls(struct call_graph *graph, const struct cubin *cubin)
{
    for (size_t i = 0; i < COUNT_OF(heap_functions); i++) {
        size_t function = cubin_find_symbol(cubin, heap_functions[i]).index;
        if (function)
            mark_allocating(graph, function);
    }
    for (size_t i = 1; i < cubin->section_count; i++) {
        struct cubin_section section = cubin_section(cubin, i);
        if (section.header.sh_type == CUBIN_CALL_GRAPH)
            add_section_calls(graph, &section);
        size_t function = cubin_described(cubin, &section).index;
        for (size_t which = 0; function && which < COUNT_OF(heap_functions); which++) {
            if (cubin_reaches(cubin, &section, heap_functions[which]))
                mark_allocating(graph, function);
        }
    }
}

/* A function's number in the graph is that of its symbol. */
static bool read_cubin(struct device_kernels *kernels, const struct buffer *code,
                       struct call_graph *graph, struct error *error)
{
    struct cubin cubin;
    if (!cubin_open(&cubin, code->data, code->size, error))
        return false;
    if (array_extend(&graph->functions, cubin.symbol_count) && kernels->allocates)
        add_cubin_calls(graph, &cubin);
    mark_callers(graph);
    for (size_t i = 0; i < graph->functions.count; i++) {
        struct cubin_symbol symbol = cubin_symbol(&cubin, i);
        if (cubin_is_kernel(&symbol))
            add_kernel(kernels, symbol.name, strlen(symbol.name),
                       graph->functions.items[i].allocates);
    }
    return true;
}

static int by_name(const void *left, const void *right)
{
    struct ptx_text a = ((const struct ptx_function *)left)->name;
    struct ptx_text b = ((const struct ptx_function *)right)->name;
    return a.size != b.size ? (a.size < b.size ? -1 : 1) : memcmp(a.start, b.start, a.size);
}

/* The one index that stands for all of that name among the sorted callees; else their count. */
static size_t find_callee(const struct ptx_functions *callees, struct ptx_text name)
{
    struct ptx_function key = {.name = name};
    const struct ptx_function *found =
        bsearch(&key, callees->items, callees->count, sizeof key, by_name);
    return found ? (size_t)(found - callees->items) : callees->count;
}

/* Any mention of a function counts as a call. */
static void add_body_calls(struct call_graph *graph, const struct ptx_functions *callees,
                           size_t caller, struct ptx_text body)
{
    static const char indirect[] = ".callprototype";
    if (memmem(body.start, body.size, indirect, strlen(indirect)))
        add_call(graph, caller, callees->count);
    for (struct ptx_text token; ptx_next_token(&body, &token);) {
        size_t callee = find_callee(callees, token);
        if (callee < callees->count)
            add_call(graph, caller, callee);
    }
}

/* The graph has the callees, then a function that stands for every call through a pointer and so
 * calls each callee that has a body, and then the kernels. */
static void add_ptx_calls(struct call_graph *graph, struct ptx_functions *callees,
                          const struct ptx_functions *entries)
{
    qsort(callees->items, callees->count, sizeof *callees->items, by_name);
    for (size_t i = 0; i < COUNT_OF(heap_functions); i++) {
        struct ptx_text name = {heap_functions[i], strlen(heap_functions[i])};
        if (find_callee(callees, name) < callees->count)
            mark_allocating(graph, find_callee(callees, name));
    }
    ARRAY_EACH (function, callees) {
        size_t number = find_callee(callees, function->name);
        if (function->body.start && !graph->functions.items[number].allocates) {
            add_call(graph, callees->count, number);
            add_body_calls(graph, callees, number, function->body);
        }
    }
    for (size_t i = 0; i < entries->count; i++)
        add_body_calls(graph, callees, callees->count + 1 + i, entries->items[i].body);
}

static void read_ptx(struct device_kernels *kernels, const struct buffer *code,
                     struct call_graph *graph)
{
    struct ptx_functions callees = {0};
    struct ptx_functions entries = {0};
    struct ptx_text rest = {buffer_text(code), code->size};
    for (struct ptx_function function; ptx_next_function(&rest, &function);) {
        if (!function.is_kernel)
            array_push(&callees, function);
        else if (function.body.start)
            array_push(&entries, function);
    }
    if (array_extend(&graph->functions, callees.count + 1 + entries.count)) {
        if (kernels->allocates && callees.count > 0)
            add_ptx_calls(graph, &callees, &entries);
        mark_callers(graph);
        for (size_t i = 0; i < entries.count; i++)
            add_kernel(kernels, entries.items[i].name.start, entries.items[i].name.size,
                       graph->functions.items[callees.count + 1 + i].allocates);
    }
    kernels->list.failed |= callees.failed || entries.failed;
    array_free(&callees);
    array_free(&entries);
}

bool device_kernels_read(struct device_kernels *kernels, enum image_kind kind,
                         const struct buffer *code, struct error *error)
{
    kernels->allocates = device_code_allocates(kind, code);
    if (kernels->allocates && imports(kind, code, ALIGNED_MALLOC))
        kernels->obstacle = "it calls __nv_aligned_device_malloc, whose blocks no wrapper sees";

    struct call_graph graph = {0};
    bool read = true;
    if (kind == IMAGE_PTX)
        read_ptx(kernels, code, &graph);
    else
        read = read_cubin(kernels, code, &graph, error);
    if (kernels->list.failed || graph.functions.failed || graph.calls.failed
        || graph.allocating.failed) {
        device_kernels_free(kernels);
        read = error_set(error, "out of memory");
    }
    array_free(&graph.functions);
    array_free(&graph.calls);
    array_free(&graph.allocating);
    return read;
}

void device_kernels_free(struct device_kernels *kernels)
{
    ARRAY_EACH (kernel, &kernels->list)
        free(kernel->name);
    array_free(&kernels->list);
    *kernels = (struct device_kernels){0};
}
