"""The stories of fixtures/objects/sharing.c, and what must hold for them on any driver."""

import json
from dataclasses import dataclass
from pathlib import Path

from .processes import cupatch, run

KINDS = ("pinned", "managed", "registered")

# What each prints. Those of the first group use memory that host and device share.
SHARED = {
    "side-by-side": "1",
    "host-signals": "1",
    "thread-opens-gate": "2",
    "neighbours": "100 147",
    "toggles": "41c00000",
    "pipeline": "46",
    "stashed": "7",
    "left-alone": "0",
    "copies": "15",
    "threads": "144 144",
    "memsets": "4",
    "copied-in": "1",
    "after-free": "1",
    "after-legacy": "1",
    "only-an-event": "1",
}
# The driver refuses a stream's wait for a word of managed memory.
SHARED_CASES = [
    (story, kind)
    for story in SHARED
    for kind in KINDS
    if story != "left-alone" and (story, kind) != ("thread-opens-gate", "managed")
]
ORDERED = {
    "stale-read": "0",
    "gated-copies": "5",
    "preloaded": "1",
    "free-waits": "3f800000",
    "two-contexts": "3f800000 40000000 40800000 40c00000",
    "resets": "3f800000 40000000",
    "green-stream": "3f800000",
    "green-wait": "7",
    "host-located": "3",
    "unregistered": "1",
    "slow-start": "1",
}
# A stream waits for a word that is written only after more work has been sent.
HELD = {
    "held-long": "3f800000 459c4000",
    "held-fault": "700",
    "held-graph": "40400000",
    "held-by-batch": "40000000",
}
OTHERS = {"polls": "6 6", "callback": "7", "gate": "3f800000", "never-waits": "0", "pageable": "0"}

# The test driver adds the variable, and a GPU runs the code.
_KERNEL = """.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .f32 skew = %(more)s;
.visible .entry %(name)s(.param .u64 to, .param .f32 amount)
{
    .reg .u64 address;
    .reg .f32 sum, more;
    ld.param.u64 address, [to];
    ld.param.f32 more, [amount];
    add.f32 more, more, %(more)s;
    %(load)s
    ld.global.f32 sum, [address];
    add.f32 sum, sum, more;
    st.global.f32 [address], sum;
    ret;
}
"""


@dataclass
class Stories:
    app: Path
    folder: Path
    env: dict

    def record(self, story, **env):
        """Returns what the recorder said."""
        done = run(self.app, story, env=self.env | env | {"CUPATCH_RECORD": self.file})
        assert done.stdout.split() == (SHARED | ORDERED | HELD | OTHERS)[story].split()
        return done.stderr

    @property
    def file(self):
        return self.folder / "run.rec"

    def text(self, *options, status=0, **env):
        return cupatch("replay", self.file, *options, status=status, env=self.env | env).stdout

    def replay(self, *options, status=0, **env):
        return json.loads(self.text("--json", *options, status=status, **env))

    def kernel(self, name, more):
        """The options for a replacement that adds `more` than it is asked to."""
        load = "ld.global.u64 address, [address];" * (name == "add_stashed")
        file = self.folder / "kernel.ptx"
        file.write_text(_KERNEL % {"name": name, "more": float(more), "load": load})
        return "--kernel", file

    def replays_equal_with_no_wait_added(self, story, **env):
        assert self.record(story, **env) == ""
        result = self.replay()
        assert (result["compared"], result["added_waits"]) == (True, [])

    def judges_a_replacement(self, story, name, more, **env):
        self.record(story, **env)
        assert self.replay(*self.kernel(name, 0))["compared"]
        result = self.replay(*self.kernel(name, more), status=1)
        assert result["different"] + result["unwritten_bytes"] > 0

    def names_the_launch_that_never_ends_a_wait(self):
        self.record("gate")
        result = self.replay(*self.kernel("add_direct", 1), "--timeout", "2s", status=1)
        assert (result["stuck"]["launch"], result["stuck"]["kernel"]) == (1, "add_direct")
        assert not result["reproduced"]

    def never_waits_for_a_held_stream(self, story):
        self.record(story)
        assert self.replay("--timeout", "5s")["reproduced"]
        assert self.replay("--timeout", "5s", "--repeat", 1)["reproduced"]

    def refuses_to_extract_beside_a_held_stream(self):
        self.record("held-graph")
        one = self.folder / "one.rec"
        extract = ("extract", self.file, "-o", one, "--timeout", "2s", "--launch")
        for launch in (2, 3):
            done = cupatch(*extract, launch, env=self.env, status=1)
            assert "choose a launch before or after that wait" in done.stderr
            assert list(self.folder.glob("one.rec*")) == []
        for launch in (1, 4):
            assert "all equal" in cupatch(*extract, launch, env=self.env).stdout


# A story, its kernel, and what a wrong one adds. The last three write nothing at all.
WRONG = [
    ("stashed", "add_stashed", 1),
    ("left-alone", "add_direct", 1),
    ("unregistered", "add_direct", 1),
    ("pipeline", "add_direct", 1),
    ("copies", "add_direct", 1),
    ("only-an-event", "add_direct", 1),
    ("stashed", "add_stashed", -2),
    ("copied-in", "add_direct", -1),
    ("neighbours", "add_direct", -100),
]
