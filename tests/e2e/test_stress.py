"""Many threads call CUDA while others fork and open libraries, and no count is lost."""

import collections
import json

import pytest

from support import compile_c, cupatch, driver_flags, patch, read_stats, run
from support.sanitizers import run_sanitized, sanitizer_flags, use_sanitized_runtime
from support.snippets import LAUNCH, LOAD_KERNEL, hook_library, library, program

THREADS, CALLS, OPENS, FORKS = 8, 1000, 40, 12

WORKERS = f"""
    static char **paths;
    static pthread_barrier_t together;

    /* A child cannot use the loader after a fork in the middle of dlopen; nor a sanitizer's malloc
       after a fork in the middle of that. */
    static pthread_rwlock_t no_fork = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    #if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    #define AROUND_MALLOC(action) pthread_rwlock_##action(&no_fork)
    #else
    #define AROUND_MALLOC(action)
    #endif

    static void call(void) {{
        AROUND_MALLOC(rdlock);
        {LOAD_KERNEL}
        for (int i = 0; i < {CALLS}; i++) {{
            CUdeviceptr p;
            __typeof__(&cuMemAlloc_v2) allocate;
            cuGetProcAddress_v2("cuMemAlloc", (void **)&allocate, 12000, 0, NULL);
            if (allocate(&p, 64) || cuMemFree_v2(p)) abort();
            {LAUNCH}
            AROUND_MALLOC(unlock);
            AROUND_MALLOC(rdlock);
        }}
        cuModuleUnload(module);
        AROUND_MALLOC(unlock);
    }}
    static void open_libraries(void) {{
        for (int i = 0; i < {OPENS}; i++) {{
            pthread_rwlock_rdlock(&no_fork);
            void *handle = dlopen(paths[1 + i % 2], RTLD_LAZY);
            ((void (*)(void))dlsym(handle, "work"))();
            dlclose(handle);
            pthread_rwlock_unlock(&no_fork);
        }}
    }}
    static void fork_children(void) {{
        for (int i = 0, status; i < {FORKS}; i++) {{
            pthread_rwlock_wrlock(&no_fork);
            pid_t child = fork();
            if (child == 0) exit(((int (*)(void))dlsym(RTLD_DEFAULT, "cuCtxSynchronize"))());
            pthread_rwlock_unlock(&no_fork);
            if (waitpid(child, &status, 0) < 0 || status != 0) abort();
        }}
    }}
    static void *in_step(void *work) {{
        pthread_barrier_wait(&together);
        ((void (*)(void))work)();
        pthread_barrier_wait(&together);
        return NULL;
    }}
"""
MAIN = f"""
    paths = argv;
    cuInit(0);
    pthread_barrier_init(&together, NULL, {THREADS} + 2);
    pthread_t threads[{THREADS} + 2];
    for (int i = 0; i < {THREADS} + 2; i++)
        pthread_create(&threads[i], 0, in_step, i > 1 ? call : i ? fork_children : open_libraries);
    for (int i = 0; i < {THREADS} + 2; i++) pthread_join(threads[i], NULL);
"""
HOOK = """
    CUPATCH_HOOK(cuMemFree_v2, CUdeviceptr address) {
        int version;
        return cuDriverGetVersion(&version) || CUPATCH_NEXT(address);
    }
"""


@pytest.mark.parametrize("sanitizer", [None, "thread", "address"])
def test_no_count_is_lost(tmp_path, sanitizer):
    flags = sanitizer_flags(sanitizer) if sanitizer else []
    plugin = "void work(void) { cuStreamSynchronize(0); }"
    plain = library("libplain.so", plugin, *driver_flags())
    late_hook = hook_library(HOOK, name="late.so")
    patched = patch(library("liblate.so", plugin, *driver_flags()), tmp_path, "--hook", late_hook)
    app = compile_c(program(MAIN, before=WORKERS), *flags, *driver_flags())
    app = patch(app, tmp_path, "--hook", hook_library(HOOK))
    if sanitizer:
        use_sanitized_runtime(sanitizer, tmp_path)

    out = tmp_path / "out"
    settings = {
        "CUPATCH_STATS": out / "stats.json",
        "CUPATCH_LOG": out / "calls.log",
        "CUPATCH_TRACE": out / "calls.trace",
        "CUPATCH_MEMORY_LIMIT": "1G",
        "CUPATCH_STACKS": 1,
    }
    result = (run_sanitized if sanitizer else run)(app, plain, patched, env=settings)
    assert result.stderr == ""

    counted = collections.Counter()
    for file in out.glob("*.json"):
        counted.update({name: row["count"] for name, row in read_stats(file)["calls"].items()})
    lines = [line for file in out.glob("*.log") for line in file.read_text().splitlines()]
    assert counted == collections.Counter(line.split("(")[0] for line in lines)
    traced = json.loads(cupatch("report", "--json", *out.glob("*.trace")).stdout)
    assert counted == {name: row["count"] for name, row in traced["calls"].items()}
    assert counted == {
        "cuInit": 1,
        "cuStreamSynchronize": OPENS,
        "cuCtxSynchronize": FORKS,
        **dict.fromkeys(["cuModuleLoadData", "cuModuleGetFunction", "cuModuleUnload"], THREADS),
        **dict.fromkeys(
            ["cuGetProcAddress_v2", "cuMemAlloc_v2", "cuMemFree_v2", "cuLaunchKernel"],
            THREADS * CALLS,
        ),
    }
    assert read_stats(out / "stats.json")["kernels"]["_Z3addPfi"]["launches"] == THREADS * CALLS
    assert len(list(out.glob("*.json"))) == 1 + FORKS
