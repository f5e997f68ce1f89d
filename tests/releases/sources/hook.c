/* Uses every function of the hook API, and prints what it is told. */
#include <stdio.h>
#include <string.h>

#include <cupatch/hook.h>
#include <test_driver.h>

unsigned cudaRuntimeGetVersion(int *version);

CUPATCH_HOOK(cudaRuntimeGetVersion, int *version)
{
    unsigned result = CUPATCH_NEXT(version);
    *version += 1;
    return result;
}

/* Doubles the kernel's second parameter. */
CUPATCH_HOOK(cuLaunchKernel, TEST_DRIVER_LAUNCH_PARAMETERS, void **extra)
{
    struct cupatch_launch launch;
    struct {
        CUdeviceptr to;
        float amount;
    } packed = {0};
    ptrdiff_t size = cupatch_get_parameters(NULL, &packed, sizeof packed);
    if (cupatch_get_launch(NULL, &launch) && launch.kernel == function
        && launch.arguments == parameters && launch.stream == stream && launch.extra == extra)
        printf("hook: %s, grid %u, block %ux%u, shared %u, %td bytes that end in %g\n", launch.name,
               launch.grid[0], launch.block[0], launch.block[1], launch.shared_bytes, size,
               packed.amount);

    packed.amount *= 2;
    void *doubled[] = {&packed.to, &packed.amount};
    return CUPATCH_NEXT(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                        stream, doubled, extra);
}

static bool is_named(void *name, const struct cupatch_function *function)
{
    return function->api == CUPATCH_DRIVER_API && strcmp(function->name, name) == 0;
}

static void refuse(void *name, struct cupatch_call *call)
{
    int count = 0;
    cupatch_code get_count = cupatch_resolve("cuDeviceGetCount");
    if (get_count && ((CUresult(*)(int *))get_count)(&count) == CUDA_SUCCESS)
        printf("observer: refuses %s, with %d devices\n", (char *)name, count);
    cupatch_skip(call, CUDA_ERROR_NOT_SUPPORTED);
}

static void keep_size(void *name, struct cupatch_call *call)
{
    (void)name;
    call->scratch[CUPATCH_SCRATCH_WORDS - 1] = *(size_t *)cupatch_argument(call, 1);
}

static void describe_failure(void *name, struct cupatch_call *call)
{
    (void)name;
    if (call->result == CUDA_SUCCESS)
        return;
    char text[256];
    const struct cupatch_member *address = &call->function->parameters[0];
    const struct cupatch_member *size = &call->function->parameters[1];
    if (address->direction == CUPATCH_OUT && address->type->target->kind == CUPATCH_ADDRESS)
        printf("observer: %s failed for %s %s = %zu\n", call->function->symbol, size->type->name,
               size->name, (size_t)call->scratch[CUPATCH_SCRATCH_WORDS - 1]);
    cupatch_format(call, text, sizeof text);
    printf("observer: %s\n", text);
}

CUPATCH_START
{
    struct cupatch_observer versions = {
        .place = CUPATCH_BEFORE_HOOKS,
        .context = "cuDriverGetVersion",
        .wants = is_named,
        .enter = refuse,
    };
    struct cupatch_observer allocations = {
        .context = "cuMemAlloc",
        .wants = is_named,
        .enter = keep_size,
        .exit = describe_failure,
    };
    return cupatch_observe(&versions) && cupatch_observe(&allocations) ? NULL : "cannot observe";
}
