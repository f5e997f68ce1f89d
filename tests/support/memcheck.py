"""Checks of CUPATCH_MEMCHECK that hold on the test driver as on a GPU."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import run

INVALID_VALUE, ILLEGAL_ADDRESS = 1, 700

# Stories of misusing.c, more settings, and the kind and kernel of the one error.
BEFORE = {"CUPATCH_MEMCHECK": "before"}
EVEN = {"SIZE": 768}
MISUSES = [
    ("allocate healthy write_after healthy", {}, "overrun", "add_direct"),
    ("allocate healthy write_after healthy", BEFORE, "overrun", "add_direct"),
    ("allocate healthy write_before healthy", {}, "underrun", "add_direct"),
    ("allocate write_after_stored healthy", {}, "overrun", "add_stored"),
    ("allocate write_after", {"SIZE": 5 << 20 | 4}, "overrun", "add_direct"),
    ("allocate_in_stream write_after free_in_stream", {}, "overrun", "add_direct"),
    ("allocate capture healthy write_after healthy build graph", {}, "overrun", "add_direct"),
    (
        "allocate capture write_inside build capture write_after update graph",
        {},
        "overrun",
        "add_direct",
    ),
    ("crowd allocate write_after free", {}, "overrun", "add_direct"),
    ("crowd allocate write_before", BEFORE, "underrun", "add_direct"),
    ("allocate healthy write_after", EVEN, "illegal_address", "add_direct"),
    ("allocate read_after write_inside", EVEN, "illegal_address", "add_loaded"),
    (
        "allocate read_after",
        {"SIZE": 48, "CUPATCH_MEMCHECK_ALIGN": 16},
        "illegal_address",
        "add_loaded",
    ),
    ("allocate read_before", BEFORE, "illegal_address", "add_loaded"),
    ("allocate_pitched read_after", {}, "illegal_address", "add_loaded"),
    ("allocate capture write_inside read_after build graph", EVEN, "illegal_address", "add_loaded"),
    ("allocate healthy free write_inside", {}, "use_after_free", "add_direct"),
    ("allocate_in_stream healthy free_in_stream write_inside", {}, "use_after_free", "add_direct"),
    ("allocate capture write_inside build graph free graph", {}, "use_after_free", "add_direct"),
    (
        "allocate_in_stream capture write_inside build graph free_in_stream graph",
        {},
        "use_after_free",
        "add_direct",
    ),
    ("allocate reset write_inside", {}, "use_after_free", "add_direct"),
    ("allocate copy_over", {}, "overrun", None),
    ("allocate write_word_after", {}, "overrun", None),
    ("allocate set_over", {}, "overrun", None),
    ("allocate set_rows_over", {}, "overrun", None),
    ("allocate copy_rows_over", {}, "overrun", None),
    ("allocate copy_from_under", {}, "underrun", None),
    ("allocate free copy_all", {}, "use_after_free", None),
    ("allocate_in_stream free_in_stream copy_all", {}, "use_after_free", None),
    ("allocate free free", {}, "invalid_free", None),
    ("allocate_in_stream free_in_stream free", {}, "invalid_free", None),
    ("allocate free_inside", {}, "invalid_free", None),
    ("free_wild", {}, "invalid_free", None),
]

HEALTHY = [
    "allocate healthy copy_all free allocate_pitched healthy free",
    "allocate_in_stream healthy free_in_stream allocate_in_stream healthy free",
    "allocate capture healthy build graph graph capture healthy update graph free",
    "allocate_in_stream capture allocate healthy build graph",
    "capture allocate_in_stream healthy free_in_stream build graph",
    "allocate healthy reset allocate healthy",
    "churn crowd allocate healthy free",
    "unguardable healthy free",
    "allocate_in_stream capture pass_pointer build close_gate free_in_stream graph open_gate",
    "allocate_in_stream wait close_gate free_in_stream other_stream healthy open_gate",
    "allocate share healthy free",
]


@dataclass
class Checked:
    stdout: str
    stderr: str
    summary: dict[str, Any]

    @property
    def errors(self):
        return [(each["kind"], each["kernel"]) for each in self.summary["errors"]]


def checked(folder: Path, *command: object, status=0, **env) -> Checked:
    """The command is patched. Children write their own stats beside its."""
    settings = {"CUPATCH_MEMCHECK": 1, "CUPATCH_STATS": folder / "stats.json"} | env
    done = run(*command, env=settings, status=status)
    summary = json.loads((folder / "stats.json").read_text())["memcheck"]
    return Checked(done.stdout, done.stderr, summary)


def misuse_id(case) -> str:
    return "-".join([*case[0].split(), *map(str, case[1].values())])


def check_misuse(app: Path, folder: Path, case, **env) -> None:
    stories, settings, kind, kernel = case
    result = checked(folder, app, *stories.split(), "wait", **settings | env)
    assert result.errors == [(kind, kernel)], result.stderr
    faults = kernel and kind in ("illegal_address", "use_after_free")
    error = ILLEGAL_ADDRESS if faults else 0 if kernel else INVALID_VALUE
    assert result.stdout.splitlines()[-1] == f"error {error}"


def check_healthy(app: Path, folder: Path, stories: str, **env) -> None:
    result = checked(folder, app, *stories.split(), "wait", **env)
    assert (result.errors, result.stderr) == ([], "")
    assert result.stdout.splitlines()[-1] == "error 0"
    assert result.summary["guarded"] > 0
    assert ("shared 42" in result.stdout) == ("share" in stories)


def check_disguise(app: Path, folder: Path) -> None:
    assert checked(folder, app, "allocate", "show", SIZE=700).stdout.splitlines() == [
        "range 1 700",
        "attributes 1 700 1",
        "offset 256 last ffffffff",
    ]


def check_second_culprit(app: Path, folder: Path) -> None:
    stories = "allocate write_after healthy write_after store_after healthy wait"
    assert checked(folder, app, *stories.split()).errors == [
        ("overrun", "add_direct"),
        ("overrun", "stash_pointer"),
    ]


def check_refusals(app: Path, folder: Path) -> None:
    stories = ("allocate", "break_captures", "retain", "wait")
    result = checked(folder, app, *stories)
    assert result.stdout == run(app, *stories).stdout
    assert (result.stdout.split()[:2], result.errors) == (["900", "901"], [])


def check_borrower(app: Path, folder: Path) -> None:
    result = checked(folder, app, "allocate", "share", "healthy", "wait", OVERRUN=1)
    assert (result.errors, result.stderr.count("overrun, probably in add_direct")) == ([], 1)


STORY_CHECKS = [check_disguise, check_second_culprit, check_refusals, check_borrower]
