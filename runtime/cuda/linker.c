#include "cuda/linker.h"

#include <string.h>

#define MAX_OPTIONS 48

struct link_job {
    void *state;
    unsigned count;
    int names[MAX_OPTIONS];
    void *values[MAX_OPTIONS];
    char log[1024];
};

static void set(struct link_job *link, int name, uintptr_t value)
{
    if (link->count < MAX_OPTIONS) {
        link->names[link->count] = name;
        link->values[link->count++] = (void *)value;
    }
}

/* The link has a target of its own, and takes no fallback. */
static bool shapes_code(int name)
{
    return jit_option_effect((unsigned)name) != JIT_NO_EFFECT && name != CU_JIT_TARGET
        && name != CU_JIT_FALLBACK_STRATEGY;
}

static int start(struct link_job *link, const struct linker_job *job)
{
    unsigned variant = job->suffix == 'a' ? CU_COMPUTE_ACCELERATED_TARGET_BASE
                     : job->suffix        ? CU_COMPUTE_FAMILY_TARGET_BASE
                                          : 0;
    set(link, CU_JIT_TARGET, job->architecture + variant);
    set(link, CU_JIT_ERROR_LOG_BUFFER, (uintptr_t)link->log);
    set(link, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, sizeof link->log - 1);
    const struct jit_options *given = &job->options;
    for (unsigned i = 0; given->names && given->values && i < given->count; i++) {
        if (shapes_code(given->names[i]))
            set(link, given->names[i], (uintptr_t)given->values[i]);
    }
    return cuda.cuLinkCreate_v2(link->count, link->names, link->values, &link->state);
}

static int add_input(const struct link_job *link, const struct linker_input *input)
{
    bool is_ptx = input->kind == IMAGE_PTX;
    int name = CU_JIT_MAX_REGISTERS;
    void *value = (void *)(uintptr_t)input->most_registers;
    return cuda.cuLinkAddData_v2(link->state, is_ptx ? CU_JIT_INPUT_PTX : CU_JIT_INPUT_CUBIN,
                                 (void *)input->code.bytes, input->code.size + is_ptx, "input",
                                 is_ptx && value, &name, &value);
}

static int finish(const struct link_job *link, struct buffer *cubin)
{
    void *bytes = NULL;
    size_t size = 0;
    int status = cuda.cuLinkComplete(link->state, &bytes, &size);
    buffer_truncate(cubin, 0);
    if (status == 0)
        buffer_append(cubin, bytes, size);
    return status;
}

bool linker_run(const struct linker_job *job, struct buffer *cubin, struct error *error)
{
    if (!driver_has(cuda.cuLinkCreate_v2))
        return error_set(error, "this driver has no linker");

    struct link_job link = {0};
    int status = start(&link, job);
    for (size_t i = 0; status == 0 && i < job->input_count; i++)
        status = add_input(&link, &job->inputs[i]);
    if (status == 0)
        status = finish(&link, cubin);
    if (link.state)
        cuda.cuLinkDestroy(link.state);

    if (status != 0)
        return error_set(error, "the driver's linker gives error %d: %.*s", status,
                         (int)strcspn(link.log, "\n"), link.log);
    return !cubin->failed || error_set(error, "out of memory");
}
