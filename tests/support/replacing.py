"""Stories of `replay --kernel`, and of recording a run with swapped kernels. They hold on the test
driver and on a GPU."""

import json
from dataclasses import dataclass
from pathlib import Path

from .objects import replay_env, symbol_of
from .processes import cupatch
from .swapping import Job, adding_source, device_image

ADD = symbol_of("add")
SWAPPED = "add.cu: swapped in add(float**, float)"

STATE = "__device__ float bias;"
CONSTANT = "__constant__ float bias;"


@dataclass
class Bench:
    """A patched fixtures/objects/images.c, and a folder."""

    program: Path
    folder: Path
    on_gpu: bool = False

    @property
    def recording(self):
        return self.folder / "run.rec"

    def record(self):
        env = {"CUPATCH_RECORD": self.recording}
        return Job(self.program, folder=self.folder / "swap", env=env)

    def image(self, source):
        return device_image(source, "-fatbin", *([] if self.on_gpu else ["-arch=sm_90"]))

    def command(self, *words, status=0, **env):
        return cupatch(*words, status=status, env=replay_env(self.on_gpu) | env)

    def replay(self, *options, status=0, file=None, **env):
        words = ("replay", file or self.recording, "--json", *options)
        return json.loads(self.command(*words, status=status, **env).stdout)

    def kernel(self, name, content):
        file = self.folder / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ("--kernel", file)

    def assert_equal(self, *options, **more):
        result = self.replay(*options, **more)
        assert (result["different"], result["complete"]) == (0, True)
        assert result["readbacks"] > 0


def record_swaps(bench, variable, how, in_graph):
    """The original, two versions of a file, and the original again. The variable is 10."""
    launch = ("graph",) if in_graph else ("launch", 0, ADD)
    with bench.record() as job:
        job.load(bench.image(adding_source(variable, "bias")), how)
        if in_graph:
            job.ask("capture", 0, ADD)
        assert job.ask(*launch) == 1
        assert job.save("add.cu", adding_source(variable, "bias", 100)) == SWAPPED
        assert job.ask(*launch) == 101
        job.ask("set", 0, "bias")
        assert job.ask(*launch) == 111
        assert job.save("add.cu", adding_source(variable, "bias", 200)) == SWAPPED
        assert job.ask(*launch) == 211
        assert "reverted" in job.delete("add.cu")
        assert job.ask(*launch) == 11
        job.ask("unload", 0)
