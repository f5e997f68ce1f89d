"""Libraries bring settings and hooks while other threads are in CUDA calls. ThreadSanitizer, which
fails the program, finds no data race."""

import pytest

from support import compile_c, driver_flags, patch, read_stats
from support.sanitizers import run_sanitized, sanitizer_flags, use_sanitized_runtime
from support.snippets import LAUNCH, LOAD_KERNEL, hook_library, library, program

THREADS, RUNS = 3, 4

# The threads meet only through relaxed atomics, which hide no race from the sanitizer.
WORKERS = f"""
    #include <stdatomic.h>
    #define PEEK(variable) atomic_load_explicit(&variable, memory_order_relaxed)
    static atomic_int rounds[{THREADS}], done;
    static CUcontext context;

    static void *call(void *own_rounds) {{
        cuCtxSetCurrent(context);
        {LOAD_KERNEL}
        while (!PEEK(done)) {{
            CUdeviceptr p;
            if (cuMemAlloc_v2(&p, 64)) abort();
            {LAUNCH}
            if (cuMemcpyHtoD_v2(p, &count, 4) || cuStreamSynchronize(0) || cuMemFree_v2(p)) abort();
            atomic_fetch_add_explicit((atomic_int *)own_rounds, 1, memory_order_relaxed);
        }}
        return NULL;
    }}
    static void let_each_call(void) {{
        for (int i = 0; i < {THREADS}; i++)
            for (int until = PEEK(rounds[i]) + 2; PEEK(rounds[i]) < until;) sched_yield();
    }}
"""
MAIN = f"""
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    pthread_t threads[{THREADS}];
    for (int i = 0; i < {THREADS}; i++) pthread_create(&threads[i], 0, call, &rounds[i]);
    let_each_call();
    for (int i = 1; i < argc; i++) {{
        if (!dlopen(argv[i], RTLD_LAZY)) abort();
        let_each_call();
    }}
    done = 1;
    for (int i = 0; i < {THREADS}; i++) pthread_join(threads[i], NULL);
"""
HOOK = """
    static int calls;
    CUPATCH_HOOK(cuMemFree_v2, CUdeviceptr address) {
        if (__atomic_fetch_add(&calls, 1, __ATOMIC_RELAXED) == 0) puts("hooked");
        return CUPATCH_NEXT(address);
    }
"""
SETTINGS = {
    "CUPATCH_SOURCES": "sources",
    "CUPATCH_DEBUG_INFO": "lines",
    "CUPATCH_DEVICE_HEAP": "64M",
    "CUPATCH_SWAP": "swap",
    "CUPATCH_FAIL": "cuGraphLaunch:when=3",
    "CUPATCH_MEMORY_LIMIT": "1G",
    "CUPATCH_STATS": "stats.json",
    "CUPATCH_LOG": "calls.log",
    "CUPATCH_TRACE": "calls.trace",
    "CUPATCH_STACKS": "1",
    "CUPATCH_GPU_TIME": "1",
    "CUPATCH_WATCH": "1",
    "CUPATCH_MEMCHECK": "1",
    "CUPATCH_DEVICE_MALLOC": "stats",
    "CUPATCH_RECORD": "run.rec",
}


def plugin(name, folder, *options):
    source = "void work(void) { cuStreamSynchronize(0); }"
    return patch(library(f"lib{name}.so", source, *driver_flags()), folder, *options)


# Recording excludes the two tools before it, so the order decides which start.
@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("early", [[], ["CUPATCH_TRACE", "CUPATCH_STACKS"]], ids=["none", "stacks"])
def test_tools_and_hooks_start_beside_calls(tmp_path, early, order):
    flags = sanitizer_flags("thread")
    (tmp_path / "swap").mkdir()
    app = patch(compile_c(program(MAIN, before=WORKERS), *flags, *driver_flags()), tmp_path)
    plugins = [plugin(name, tmp_path, "--set", f"{name}={SETTINGS[name]}") for name in SETTINGS]
    plugins.append(plugin("hooked", tmp_path, "--hook", hook_library(HOOK)))
    use_sanitized_runtime("thread", tmp_path)

    settings = {name: SETTINGS[name] for name in early}
    for _ in range(RUNS):
        result = run_sanitized(app, *order(plugins), env=settings, cwd=tmp_path)
        assert result.stdout == "hooked\n"
    assert read_stats(tmp_path / "stats.json")["kernels"]["_Z3addPfi"]["launches"] >= THREADS
