"""What interception adds to a call, to start-up and to memory; on a GPU, beside CUPTI."""

import statistics
import tempfile
from pathlib import Path

from support import (
    SHARED,
    compile_c,
    driver_library,
    has_gpu,
    observe,
    patch,
    run,
    stripped,
    toolkit,
)
from support.cupti import cupti_library
from support.turns import start_milliseconds

ROUNDS = 3
PASSES = 8
STARTS = 300
THREADS = (1, 16)
CALLS = ("cudaGetDevice", "cuCtxGetCurrent")

HOOK = """
    #include <cuda.h>
    #include <cuda_runtime_api.h>
    #include <cupatch/hook.h>
    CUPATCH_HOOK(cudaGetDevice, int *device) { return CUPATCH_NEXT(device); }
    CUPATCH_HOOK(cuCtxGetCurrent, CUcontext *context) { return CUPATCH_NEXT(context); }
"""
HOOK_WITH_WORK_AFTER = HOOK.replace("return CUPATCH_NEXT", "return !!CUPATCH_NEXT")
SHIM = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    int cudaGetDevice(int *device) {
        static int (*real)(int *);
        if (!real) real = dlsym(RTLD_NEXT, "cudaGetDevice");
        return real(device);
    }
    int cuCtxGetCurrent(void *context) {
        static int (*real)(void *);
        if (!real) real = dlsym(RTLD_NEXT, "cuCtxGetCurrent");
        return real(context);
    }
"""
EMPTY_CALLBACKS = """
    #include <cupti.h>
    static void ignore(void *user, CUpti_CallbackDomain d, CUpti_CallbackId id, const void *data) {}
    int InitializeInjection(void) {
        CUpti_SubscriberHandle subscriber;
        return !cuptiSubscribe(&subscriber, ignore, 0)
            && !cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API)
            && !cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
    }
"""

Variant = tuple[Path, dict[str, Path]]


def variants(plain: Path, patched: Path) -> dict[str, Variant]:
    flags = (*SHARED, "-O2", f"-I{toolkit() / 'include'}")
    found: dict[str, Variant] = {
        "plain": (plain, {}),
        "idle": (patched, {}),
        "hook": (patched, {"CUPATCH_HOOKS": compile_c(HOOK, *flags, name="hook.so")}),
        "shim": (patched, {"CUPATCH_HOOKS": compile_c(SHIM, *flags, name="shim.so")}),
        "after": (
            patched,
            {"CUPATCH_HOOKS": compile_c(HOOK_WITH_WORK_AFTER, *flags, name="hook.so")},
        ),
        "stats": (patched, {"CUPATCH_STATS": patched.with_name("stats.json")}),
    }
    if has_gpu():
        found["CUPTI"] = (plain, {"CUDA_INJECTION64_PATH": cupti_library(EMPTY_CALLBACKS)})
    return found


def print_calls(plain: Path, patched: Path) -> None:
    chosen = variants(plain, patched)
    driver = {} if has_gpu() else {"LD_LIBRARY_PATH": driver_library().parent}
    if not set(CALLS) <= set(observe(patched, 1, env=driver, log=False).counts):
        raise SystemExit("the calls are not intercepted")

    # A process goes through the thread counts several times, and the variants take turns.
    rows = [(function, threads) for threads in THREADS for function in CALLS]
    best = {name: dict.fromkeys(rows, float("inf")) for name in chosen}
    for _ in range(ROUNDS):
        for name, (program, env) in chosen.items():
            passes = 1 if name == "CUPTI" else PASSES
            times = run(program, *THREADS * passes, env=env | driver).stdout.split()
            for row, each in zip(rows * passes, times, strict=True):
                best[name][row] = min(best[name][row], float(each))

    base = best.pop("plain")
    print(f"{'ns a call':20} threads  plain" + "".join(f"{'+' + name:>8}" for name in best))
    for row in sorted(rows):
        added = "".join(f"{times[row] - base[row]:8.1f}" for times in best.values())
        print(f"{row[0]:20}{row[1]:8}{base[row]:7.1f}{added}", flush=True)


def print_idle(plain: Path, patched: Path) -> None:
    pairs = [(start_milliseconds(plain), start_milliseconds(patched)) for _ in range(STARTS)]
    before, after = map(statistics.median, zip(*pairs, strict=True))
    print(f"start to exit: plain {before:.2f} ms, idle +{after - before:.2f} ms")

    def median_sizes(program):
        """How many shared pages are mapped varies with where the library is placed."""
        runs = [map(int, run(program, "memory").stdout.split()) for _ in range(51)]
        return [statistics.median(sizes) for sizes in zip(*runs, strict=True)]

    sizes = zip(median_sizes(plain), median_sizes(patched), strict=True)
    resident, anonymous = (after - before for before, after in sizes)
    print(f"memory: idle +{resident} KiB resident, of which {anonymous} KiB is not shared")


def main() -> None:
    archive = toolkit() / "lib64/libcudart_static.a"
    flags = ("-O2", f"-I{toolkit() / 'include'}", archive, "-ldl", "-lrt")
    plain = stripped(compile_c(Path(__file__).with_suffix(".c"), *flags))
    with tempfile.TemporaryDirectory() as folder:
        patched = patch(plain, folder)
        print_idle(plain, patched)
        print_calls(plain, patched)


if __name__ == "__main__":
    main()
