"""A hook that prints what it is told of each piece of work, and programs that know the truth."""

import json

from .compilers import SHARED, compile_c
from .objects import adding_program, symbol_of
from .processes import patch, run

_HOOK = r"""
    #define _GNU_SOURCE
    #include <cupatch/hook.h>
    #include <dlfcn.h>
    #include <stdio.h>
    #include <stdlib.h>
    static const char *const kinds[] = {"", "launch", "graph", "copy", "memset"};
    static const char *memories[] = {"device", "managed", "pool", "graph", "mapped", "pinned"};
    static FILE *out;
    static void print_end(const char *key, uint64_t address) {
        struct cupatch_allocation in;
        if (cupatch_get_allocation(address, &in))
            fprintf(out, ", \"%s\": [\"%s\", %lu, %lu]", key, memories[in.kind], address - in.start,
                    in.bytes);
    }
    static void leave(void *context, struct cupatch_call *call) {
        struct cupatch_work work;
        Dl_info caller = {0};
        if (!cupatch_get_work(call, &work)) return;
        dladdr(cupatch_get_caller(call), &caller);
        flockfile(out);
        fprintf(out, "{\"call\": \"%s\", \"depth\": %u, \"kind\": \"%s\", \"captured\": %u, "
                "\"device\": %d, \"context\": %lu, \"stream\": %lu, \"kernel\": \"%s\", "
                "\"graph\": %lu, \"bytes\": %lu, \"caller\": \"%s\"", call->function->name,
                call->depth, kinds[work.kind], work.captured, work.device, (long)work.context,
                (long)work.stream, work.kernel ? work.kernel : "", (long)work.graph, work.bytes,
                caller.dli_fname);
        print_end("to", work.destination);
        print_end("from", work.source);
        fprintf(out, "}\n");
        funlockfile(out);
    }
    CUPATCH_START {
        struct cupatch_observer observer = {.exit = leave};
        return (out = fopen(getenv("WORK_FILE"), "a")) && cupatch_observe(&observer) ? NULL : "no";
    }
"""

_DRIVER_WORK = r"""
    CUcontext context = use_primary();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr plain, pooled, managed;
    char *pinned, pageable[64] = {0};
    struct sum sum = new_sum(stream, NULL);
    CUfunction kernel = LOAD(add);
    CHECK(cuMemAlloc(&plain, 4096));
    CHECK(cuMemAllocAsync(&pooled, 512, stream));
    CHECK(cuMemAllocManaged(&managed, 256, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemAllocHost((void **)&pinned, 128));

    CHECK(cuMemcpyHtoD(plain + 100, pageable, 64));
    CHECK(cuMemcpyDtoHAsync(pinned + 8, pooled + 500, 12, stream));
    CHECK(cuMemsetD32Async(managed + 4, 0, 5, stream));
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = pinned, .srcPitch = 16,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = plain,
                          .dstPitch = 512, .dstY = 2, .dstXInBytes = 4, .WidthInBytes = 16,
                          .Height = 3};
    CHECK(cuMemcpy2DAsync(&rows, stream));
    add(&sum, kernel, 1);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, .hStream = stream};
    CHECK(cuLaunchKernelEx(&config, kernel, (void *[]){&sum.pointer, &(float){1}}, NULL));
    CUgraphExec graph = instantiate(end_capture(stream));
    CHECK(cuGraphLaunch(graph, stream));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemFree(plain));
    cuMemsetD8Async(plain, 0, 1, stream);
    printf("%lu %lu %lu", (long)context, (long)stream, (long)graph);
"""


def work_seen(*command, folder):
    """Runs a patched program with the hook. Returns its output, and a dict for each work."""
    file = folder / "work.jsonl"
    env = {"CUPATCH_HOOKS": compile_c(_HOOK, *SHARED, "-ldl", name="work.so"), "WORK_FILE": file}
    output = run(*command, env=env).stdout
    return output, [json.loads(line) for line in file.read_text().splitlines()]


def assert_a_hook_knows_the_drivers_work(folder, on_gpu):
    app = patch(adding_program(_DRIVER_WORK, on_gpu), folder)
    output, (_, *seen, after_free) = work_seen(app, folder=folder)
    context, stream, graph = map(int, output.split())
    usual = {"depth": 0, "captured": 0, "device": 0, "context": context, "stream": stream}
    usual |= {"kernel": "", "graph": 0, "bytes": 0, "caller": str(app)}

    def work(call, kind, source=None, **facts):
        return usual | {"call": call, "kind": kind} | facts | ({"from": source} if source else {})

    assert seen == [
        work("cuMemcpyHtoD", "copy", to=["device", 100, 4096], bytes=64, stream=0),
        work("cuMemcpyDtoHAsync", "copy", ["pool", 500, 512], to=["pinned", 8, 128], bytes=12),
        work("cuMemsetD32Async", "memset", to=["managed", 4, 256], bytes=20),
        work("cuMemcpy2DAsync", "copy", ["pinned", 0, 128], to=["device", 1028, 4096], bytes=48),
        work("cuLaunchKernel", "launch", kernel=symbol_of("add")),
        work("cuLaunchKernelEx", "launch", kernel=symbol_of("add"), captured=1),
        work("cuGraphLaunch", "graph", graph=graph),
    ]
    assert after_free["kind"] == "memset"
    assert "to" not in after_free
