"""Runs fixtures/objects/paired.c under some tools, and finds which of them did their job.

The same checks serve the test driver and a GPU.
"""

import functools
import json
from itertools import product

from .cupti import stand_in_cupti
from .driver import kernels_run
from .objects import SKEW, driver_for, objects_program, replacement, replay_env, symbol_of
from .observation import read_stats
from .processes import cupatch, patch, run
from .snippets import hook_library, library
from .swapping import save
from .thin_cudart import DECLARATIONS, SOURCE
from .traces import totals

ADD = symbol_of("add")
HOOKED = 10

# Each tool's settings, without CUPATCH_. A function builds a value.
TOOLS = {
    "log": {"LOG": "calls.log"},
    "stats": {"STATS": "stats.json"},
    "trace": {"TRACE": "run.trace"},
    "stacks": {"STACKS": 1},
    "events": {"GPU_TIME": 1},
    "exact": {"GPU_TIME": "exact"},
    "fail": {"FAIL": "cuLaunchKernelEx"},
    "hooks": {"HOOKS": lambda on_gpu: _hook()},
    "cudart": {"CUDART": lambda on_gpu: _cudart(on_gpu, is_other=True)},
    "limit": {"MEMORY_LIMIT": "1M"},
    "sources": {"SOURCES": "sources"},
    "debug-info": {"DEBUG_INFO": "lines"},
    "swap": {"SWAP": "swap"},
    "device-heap": {"DEVICE_HEAP": "32M"},
    "device-malloc": {"DEVICE_MALLOC": "stats"},
    "heap-check": {"DEVICE_MALLOC": "check"},
    "memcheck": {"MEMCHECK": 1},
    "watch": {"WATCH": 1},
    "record": {"RECORD": "run.rec"},
    "window": {"RECORD": "run.rec", "RECORD_WINDOW": "launch:2-3"},
}

# Each of these pairs is two values of one setting, so it cannot be asked for.
ALTERNATIVES = [{"events", "exact"}, {"device-malloc", "heap-check"}, {"record", "window"}]
REFUSED = [
    set(pair) for pair in product(("record", "window"), ("device-malloc", "heap-check", "memcheck"))
]

_COMMON = set(TOOLS).difference(*ALTERNATIVES, *REFUSED)

# As many tools as can run together. Every pair that works is in one of these.
CROWDS = {
    f"{timer}+{'+'.join(rest)}": _COMMON | {timer, *rest}
    for timer in ("events", "exact")
    for rest in (["device-malloc", "memcheck"], ["heap-check", "memcheck"], ["record"], ["window"])
}

_HOOK = f"""
    CUPATCH_HOOK(cuLaunchKernel, CUfunction kernel, unsigned x, unsigned y, unsigned z, unsigned a,
                 unsigned b, unsigned c, unsigned shared, CUstream stream, void **given,
                 void **extra) {{
        float more = stream ? *(float *)given[1] + {HOOKED} : 0;
        void *changed[] = {{given[0], &more}};
        return CUPATCH_NEXT(kernel, x, y, z, a, b, c, shared, stream, stream ? changed : given,
                            extra);
    }}
"""
_ANNOUNCE = '#define cuLaunchKernel(...) (puts("other_cudart 1"), cuLaunchKernel(__VA_ARGS__))\n'


@functools.cache
def _hook():
    """Has each kernel add more that is not in the default stream."""
    return hook_library(_HOOK)


@functools.cache
def _cudart(on_gpu, is_other=False):
    name, announce = ("other_cudart.so", _ANNOUNCE) if is_other else ("libcudart.so.13", "")
    return library(name, DECLARATIONS + announce + SOURCE, *driver_for(on_gpu))


def paired_program(folder, on_gpu=False):
    return patch(objects_program("paired", on_gpu, "-g", _cudart(on_gpu)), folder)


def with_witnesses(tools, on_gpu):
    """Adds the tools without whose output the work of these cannot be seen."""
    tools = set(tools)
    if "stacks" in tools:
        tools.add("trace")
    if tools & {"events", "exact"} and "trace" not in tools:
        tools.add("stats")
    if tools & {"device-malloc", "heap-check"} and on_gpu:
        tools.add("stats")
    return tools


class Run:
    """One run in `folder`. The program is slow or wrong only for the tools that need that."""

    def __init__(self, app, folder, tools, on_gpu=False, status=0, off=None):
        """`off` is a tool whose settings are left out, with all else as it would be."""
        self.folder, self.on_gpu = folder, on_gpu
        save(folder / "swap/add.ptx", replacement("add", allocates=True))
        env = {"TEST_DRIVER_FOLDER": folder}
        for tool in with_witnesses(tools, on_gpu) - {off}:
            for name, value in TOOLS[tool].items():
                env[f"CUPATCH_{name}"] = value(on_gpu) if callable(value) else value
        if "exact" in tools and not on_gpu:
            env["LD_PRELOAD"] = stand_in_cupti()
        steps = ["compile"] * bool(tools & {"sources", "debug-info"})
        steps += ["overrun"] * ("memcheck" in tools)
        steps += ["fault"] * ("watch" in tools)
        self.result = run(app, *steps, env=env, cwd=folder, status=status)
        lines = map(str.split, self.result.stdout.splitlines())
        self.printed = {name: int(number) for name, number in lines}

    def _text(self, name):
        file = self.folder / name
        return file.read_text() if file.exists() else ""

    def _has_lines(self):
        """Whether the trace has the program's own function in the stack of a launch."""
        cupatch("export", "run.trace", "-o", "run.folded", cwd=self.folder, status=None)
        return "add_three_ways" in self._text("run.folded")

    def _replayed_launches(self):
        """None unless there is a recording that replays equal."""
        file = self.folder / "run.rec"
        if not file.exists():
            return None
        replay = json.loads(cupatch("replay", file, "--json", env=replay_env(self.on_gpu)).stdout)
        return replay["launches"] if replay["readbacks"] and not replay["different"] else None

    def _allocator(self, stats):
        """The built-in allocator that all three launches of `add` called, or None."""
        if self.on_gpu:
            counts = stats.get("device_malloc", {})
            return counts["allocator"] if counts.get("mallocs") == 3 else None
        ran = kernels_run(self.folder)
        if sum(name == ADD and "=__wrap_malloc" in " ".join(calls) for name, *calls in ran) != 3:
            return None
        return "check" if any(name == "cupatch_check_heap" for name, *_ in ran) else "stats"

    def tools_at_work(self):
        printed, stderr, trace = self.printed, self.result.stderr, self.folder / "run.trace"
        (added,) = {printed[way] - 1 for way in ("direct", "through_cudart", "in_graph")}
        assert added in (0, HOOKED, SKEW, HOOKED + SKEW)
        stats = read_stats(self.folder / "stats.json")
        counted = stats["kernels"].get(ADD, {})
        traced = totals(trace)["kernels"].get(ADD, {}) if trace.exists() else {}
        # Events time a graph as a whole, and CUPTI each of its kernels.
        timed = {row.get("timed") for row in (counted, traced) if row}
        allocator, replayed = self._allocator(stats), self._replayed_launches()
        sent = 4 + (printed["extended"] == 0) + ("error" in printed)
        effects = {
            "log": self._text("calls.log").count("cuLaunchKernel(add(float**, float)<<<") == 3,
            "stats": counted.get("launches") == 3,
            "trace": traced.get("launches") == 3,
            "stacks": trace.exists() and self._has_lines(),
            "events": timed == {2},
            "exact": timed == {3},
            "fail": printed["extended"] != 0,
            "hooks": added % SKEW == HOOKED,
            "cudart": "other_cudart" in printed,
            "limit": printed["large"] != 0,
            "sources": any(self.folder.glob("sources/made-*.cu")),
            "debug-info": printed.get("lines") == 1,
            "swap": added >= SKEW,
            "device-heap": printed["heap"] == 32,
            "device-malloc": allocator == "stats",
            "heap-check": allocator == "check",
            "memcheck": "cupatch: overrun in add_direct" in stderr,
            "watch": "cupatch: illegal address in add_loaded<<<1, 1>>>" in stderr,
            "record": replayed == sent,
            "window": replayed == 2,
        }
        assert effects.keys() == TOOLS.keys()
        return {tool for tool, is_seen in effects.items() if is_seen}


def assert_all_work(app, folder, tools, on_gpu=False):
    ran = Run(app, folder, tools, on_gpu)
    assert ran.tools_at_work() == with_witnesses(tools, on_gpu), ran.result.stderr
    assert ran.printed["waited"] == 0
