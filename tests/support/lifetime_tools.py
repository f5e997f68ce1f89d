"""Runs the stories of lifetimes.py under tools, and holds each tool's report to the truth.

The same checks serve the test driver and a GPU.
"""

import json
import re
from collections import Counter

from .compilers import SHARED, compile_c
from .driver import kernels_run
from .lifetimes import LIMIT, STORIES, SWAPPED, Truth
from .objects import name_of, objects_program, recorded_launches, replacement, replay_env
from .observation import parse_log, read_stats
from .paths import FIXTURES
from .processes import cupatch, patch, run
from .swapping import save
from .traces import totals


def _by_kernel(report, key):
    return Counter({name_of(name): row.get(key, 0) for name, row in report["kernels"].items()})


class Run:
    """One run in `folder`. Each tool has a method that checks it, named as it is."""

    def __init__(self, folder, stories, tools, on_gpu):
        self.folder, self.on_gpu = folder, on_gpu
        self.truth = Truth(stories, tools)
        self.swapped = [name for name in SWAPPED if self.truth.ran[name]]
        env = {"TEST_DRIVER_FOLDER": folder}
        for tool in tools:
            env |= self._settings(tool)
        app = patch(objects_program("lifetimes", on_gpu), folder)
        result = run(app, *stories, env=env, cwd=folder)
        self.output = result.stdout
        self.messages = result.stderr.splitlines()

    def _settings(self, tool):
        if tool == "hooks":
            hook = compile_c(FIXTURES / "hooks/launch_logger.c", *SHARED, name="launch_logger.so")
            return {"CUPATCH_HOOKS": hook}
        if tool == "swap":
            save(self.folder / "swap/kernels.ptx", replacement(*self.swapped, allocates=True))
        return SETTINGS[tool]

    def _take_messages(self, pattern):
        """The first group of each line of stderr that matches, which is then accounted for."""
        matches = [re.fullmatch(pattern, line) for line in self.messages]
        self.messages = [
            line for line, match in zip(self.messages, matches, strict=True) if not match
        ]
        return [match[1] for match in matches if match]

    def _stats(self):
        return read_stats(self.folder / "stats.json")

    def _check_totals(self, report):
        assert _by_kernel(report, "launches") == self.truth.ran + self.truth.failed
        assert _by_kernel(report, "errors") == self.truth.failed
        assert report["memory"] == {"0": self.truth.memory}

    def check_program(self):
        assert self.output == self.truth.output
        if not self.on_gpu:
            ran = Counter(name_of(symbol) for symbol, *_ in kernels_run(self.folder))
            assert ran == self.truth.ran

    def check_log(self):
        calls = parse_log((self.folder / "calls.log").read_text())
        launches = [call for call in calls if call.name.startswith("cuLaunchKernel")]
        assert Counter(call.arguments.split("(")[0] for call in launches) == self.truth.called

    def check_stats(self):
        self._check_totals(self._stats())

    def check_trace(self):
        self._check_totals(totals(self.folder / "run.trace"))

    def check_gpu_time(self):
        stats = self._stats()
        assert _by_kernel(stats, "timed") == self.truth.direct
        assert stats["calls"].get("cuGraphLaunch", {}).get("timed", 0) == self.truth.graph_launches

    def check_hooks(self):
        """A call that is made to fail reaches no hook, but an observer sees it."""
        seen = Counter(map(name_of, self._take_messages(r"launch (\S+) grid .*")))
        assert seen == self.truth.called

    def check_record(self):
        file = self.folder / "run.rec"
        assert recorded_launches(file) == self.truth.ran
        result = json.loads(cupatch("replay", file, "--json", env=replay_env(self.on_gpu)).stdout)
        assert (result["launches"], result["different"]) == (self.truth.ran.total(), 0)
        assert result["readbacks"] > 0

    def check_swap(self):
        names = self._take_messages(r"cupatch: \S+: swapped in (\w+)\(.*")
        assert set(names) == set(self.swapped)
        # A slow run is told of the kernels that its later stories launch.
        self._take_messages(r"cupatch: \S+: the program has launched no (.*) so far; .*")

    def check_sources(self):
        files = list((self.folder / "sources").glob("*.cu"))
        assert len(files) == ("generated" in self.truth.ran)
        assert all("void generated(" in file.read_text() for file in files)

    def check_device_malloc(self):
        """The test driver runs no allocator, but tells which one each kernel would call."""
        counts = self._stats()["device_malloc"]
        assert (counts["complete"], counts["modules_not_rebound"]) == (True, 0)
        if "swap" not in self.truth.tools:
            assert counts["modules"] == self.truth.loads
        if self.on_gpu:
            assert counts["mallocs"] == counts["frees"] == self.truth.allocating.total()
            return
        ran = kernels_run(self.folder)
        wrapped = [symbol for symbol, *calls in ran if "=__wrap_malloc" in " ".join(calls)]
        assert Counter(map(name_of, wrapped)) == self.truth.allocating


# These have no report, and so no check but that of the program.
SEEN_IN_OUTPUT = ("fail", "limit", "debug-info", "device-heap")

SETTINGS = {
    "log": {"CUPATCH_LOG": "calls.log"},
    "stats": {"CUPATCH_STATS": "stats.json"},
    "trace": {"CUPATCH_TRACE": "run.trace"},
    "gpu-time": {"CUPATCH_GPU_TIME": 1, "CUPATCH_STATS": "stats.json"},
    "hooks": {},
    "fail": {"CUPATCH_FAIL": "cuLaunchKernelEx"},
    "limit": {"CUPATCH_MEMORY_LIMIT": LIMIT},
    "record": {"CUPATCH_RECORD": "run.rec"},
    "swap": {"CUPATCH_SWAP": "swap"},
    "sources": {"CUPATCH_SOURCES": "sources"},
    "debug-info": {"CUPATCH_DEBUG_INFO": "lines"},
    "device-heap": {"CUPATCH_DEVICE_HEAP": "32M"},
    "device-malloc": {"CUPATCH_DEVICE_MALLOC": "stats", "CUPATCH_STATS": "stats.json"},
}

# Recording cannot be combined with device malloc.
TOOL_SETS = {
    "none": [],
    **{tool: [tool] for tool in SETTINGS},
    "all-that-record": [tool for tool in SETTINGS if tool not in ("swap", "device-malloc")],
    "record-swaps": ["swap", "record"],
    "all-that-swap": [tool for tool in SETTINGS if tool != "record"],
}


def assert_tools_know_the_truth(tools, folder, on_gpu):
    ran = Run(folder, list(STORIES), TOOL_SETS[tools], on_gpu)
    ran.check_program()
    for tool in TOOL_SETS[tools]:
        if tool not in SEEN_IN_OUTPUT:
            getattr(ran, f"check_{tool.replace('-', '_')}")()
    assert ran.messages == []
