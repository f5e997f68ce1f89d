/* The program behind a release's traces, recordings and stats, for the computing test driver.
 * An argument changes how it ends: "again", "many", "future", "fault" or "killed". */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <test_driver.h>

#define KERNEL(name)                                                                               \
    ".visible .entry " name "(.param .u64 to, .param .f32 amount)\n"                               \
    "{\n"                                                                                          \
    "    .reg .u64 at;\n"                                                                          \
    "    .reg .f32 a, b;\n"                                                                        \
    "    ld.param.u64 at, [to];\n"                                                                 \
    "    ld.global.u64 at, [at];\n"                                                                \
    "    ld.param.f32 a, [amount];\n"                                                              \
    "    ld.global.f32 b, [bias];\n"                                                               \
    "    add.f32 a, a, b;\n"                                                                       \
    "    red.global.add.f32 [at], a;\n"                                                            \
    "}\n"

static const char ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                          ".global .f32 bias;\n" KERNEL("_Z3addPPff") KERNEL("last");

static CUfunction add, last;
static CUdeviceptr value, pointer, spare;

/* ---- An NVTX client, since NVIDIA's header must not be compiled into a checked-in file ---- */

enum nvtx_slot {
    MARK = 2,
    START = 5,
    END = 7,
    PUSH = 9,
    POP = 11,
    SLOTS = 16,
};

static void *nvtx[SLOTS];

#define NVTX(slot, ...) (nvtx[slot] ? ((uint64_t(*)())nvtx[slot])(__VA_ARGS__) : 0)

static int get_slots(int module, void ****slots, unsigned *count)
{
    static void **places[SLOTS];
    for (int i = 0; i < SLOTS; i++)
        places[i] = &nvtx[i];
    *slots = places;
    *count = SLOTS;
    return module == 1;
}

static const void *get_table(uint32_t id)
{
    static const struct {
        size_t size;
        void *get_slots;
    } table = {sizeof table, (void *)get_slots};
    return id == 1 ? &table : NULL;
}

static void connect_nvtx(void)
{
    const char *tool = getenv("NVTX_INJECTION64_PATH");
    void *initialize = tool ? dlsym(dlopen(tool, RTLD_NOW), "InitializeInjectionNvtx2") : NULL;
    if (initialize)
        ((int (*)(const void *(*)(uint32_t)))initialize)(get_table);
}

/* ---- The work ---- */

/* Calls a driver function that the program does not import. */
#define LOOKED_UP(symbol, ...)                                                                     \
    ((CUresult(*)())dlsym(dlopen("libcuda.so.1", RTLD_NOW), #symbol))(__VA_ARGS__)

static void set_up(void)
{
    CUcontext context = NULL;
    CUmodule module = NULL;
    CUdeviceptr bias = 0;
    size_t size = 0;
    cuCtxCreate_v2(&context, 0, 0);
    cuModuleLoadData(&module, ptx);
    cuModuleGetFunction(&add, module, "_Z3addPPff");
    cuModuleGetFunction(&last, module, "last");
    LOOKED_UP(cuModuleGetGlobal_v2, &bias, &size, module, "bias");
    cuMemcpyHtoD_v2(bias, &(float){7}, sizeof(float));

    /* Too long to lie inside a record, so a recording keeps it in a chunk of data. */
    static const float values[1024] = {1};
    cuMemAlloc_v2(&value, sizeof values);
    cuMemAlloc_v2(&pointer, sizeof value);
    LOOKED_UP(cuMemAllocPitch_v2, &spare, &size, 512L, 2L, 4);
    cuMemcpyHtoD_v2(value, values, sizeof values);
    cuMemcpyHtoD_v2(pointer, &value, sizeof value);
}

static void launch(CUfunction kernel, unsigned blocks, CUdeviceptr to, float amount)
{
    void *parameters[] = {&to, &amount};
    cuLaunchKernel(kernel, blocks, 1, 1, 32, 2, 1, 16, NULL, parameters, NULL);
}

static void copy_in_graph(void)
{
    /* The words of a CUDA_MEMCPY3D, for 512 bytes within the device. */
    uint64_t copy[] = {[4] = 2, 0, spare, [15] = 2, 0, spare + 512, [22] = 512, 1, 1};
    void *graph = NULL;
    void *node = NULL;
    void *runnable = NULL;
    LOOKED_UP(cuGraphCreate, &graph, 0);
    LOOKED_UP(cuGraphAddMemcpyNode, &node, graph, NULL, 0L, copy, NULL);
    LOOKED_UP(cuGraphInstantiateWithFlags, &runnable, graph, 0L);
    LOOKED_UP(cuGraphLaunch, runnable, NULL);
}

static void die(void *unused)
{
    (void)unused;
    raise(SIGKILL);
}

static void end_with(const char *ending)
{
    if (strcmp(ending, "again") == 0)
        launch(add, 4, pointer, 100);
    for (int i = 0; strcmp(ending, "many") == 0 && i < 5000; i++)
        cuMemsetD8_v2(spare, 0, 1);
    if (strcmp(ending, "future") == 0)
        cuFutureFunction(0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    if (strcmp(ending, "fault") == 0)
        launch(add, 4, 0, 100);
    if (strcmp(ending, "killed") == 0)
        cuLaunchHostFunc(NULL, die, NULL);
}

int main(int argc, char **argv)
{
    CUdeviceptr large = 0;
    int version = 0;
    float sum = 0;
    connect_nvtx();
    cuInit(0);
    printf("asking for the version gives %d\n", cuDriverGetVersion(&version));

    NVTX(PUSH, "set up");
    set_up();
    NVTX(POP);
    printf("allocating 2 MiB gives %d\n", cuMemAlloc_v2(&large, 2 << 20));

    uint64_t range = NVTX(START, "steps");
    launch(add, 4, pointer, 100);
    launch(add, 4, pointer, 100);
    NVTX(MARK, "nearly done");
    launch(last, 1, pointer, 0.5F);
    NVTX(END, range);
    copy_in_graph();
    cuMemcpyDtoH_v2(&sum, value, sizeof sum);
    printf("the sum is %g\n", sum);

    end_with(argc > 1 ? argv[1] : "");
    cuCtxSynchronize();
    cuMemFree_v2(spare);
    return 0;
}
