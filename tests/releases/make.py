"""Adds the folder of the release that $CUPATCH_PREFIX names. docs/testing.md has the command."""

import hashlib
import re
import shutil
import socket
import tempfile
from pathlib import Path

from support import FIXTURES, INCLUDE, RUNTIME, compile_c, cupatch, patch, run
from support.driver import driver_library
from support.releases import (
    ABI_PROLOGUE,
    SMALL,
    SOURCES,
    copy_with_runtime,
    environment,
    facts_of,
    generating_program,
    hook_from,
)

HOST = "release"


def write_programs(folder, scratch):
    # The model's constructor registers a kernel with stray pointers, so it must not run.
    model = compile_c(FIXTURES / "cudart/model.S", "-c", name="model.o")
    run("objcopy", "--remove-section=.init_array", model, scratch / "model.o")
    programs = {
        "app": ([], ["--set", "MEMORY_LIMIT=1M"]),
        "static": ([scratch / "model.o"], ["--set=LOG=stderr", f"--set=HOOKS={hook_from('shim')}"]),
    }
    sums = []
    for name, (objects, settings) in programs.items():
        original = compile_c(SOURCES / f"{name}.c", *objects, *SMALL, driver_library(), name=name)
        patch(original, folder, "--hook", hook_from("hook"), *settings, name=name)
        sums.append(f"{hashlib.sha256(original.read_bytes()).hexdigest()}  {name}\n")
    (folder / "originals.sha256").write_text("".join(sums))


def write_outputs(folder, scratch):
    def app(*ending, status=0, **settings):
        run("./app", *ending, env=environment(**settings), cwd=folder, status=status)

    app(CUPATCH_TRACE="app.trace", CUPATCH_STATS="stats.json", CUPATCH_GPU_TIME=1)
    app(CUPATCH_RECORD="app.rec")
    app("killed", CUPATCH_TRACE="killed.trace", CUPATCH_RECORD="killed.rec", status=-9)
    app("many", CUPATCH_TRACE="capped.trace", CUPATCH_TRACE_LIMIT="128K")
    cupatch("export", "app.trace", "-o", "app.trace.txt", cwd=folder)
    (folder / "app.rec.txt").write_text(cupatch("replay", "app.rec", "--list", cwd=folder).stdout)
    run(patch(generating_program(), scratch), env={"CUPATCH_SOURCES": folder / "kernels"})


def struct_facts(name, body):
    struct = f"struct {name}"
    yield f"sizeof({struct}) {'>=' if 'struct_size;' in body else '=='} @"
    for declaration in body.split(";")[:-1]:
        member = re.search(r"\(\*(\w+)\)|(\w+)(?:\[\d+\])?$", declaration)
        field = member[member.lastindex]
        start, end = member.span(member.lastindex)
        yield f"offsetof({struct}, {field}) == @"
        yield f"sizeof(MEMBER({struct}, {field})) == @"
        yield f"HAS_TYPE(MEMBER({struct}, {field}), {declaration[:start]}{declaration[end:]})"


def abi_facts():
    """What is true of <cupatch/abi.h>, as C expressions. One that ends in @ lacks its number."""
    header = re.sub(r"/\*.*?\*/", "", (INCLUDE / "cupatch/abi.h").read_text(), flags=re.DOTALL)
    for name, value in re.findall(r"#define (\w+) (.+)", header):
        yield f"__builtin_strcmp({name}, {value}) == 0" if value[0] == '"' else f"{name} == @"
    for result, name, parameters in re.findall(r"typedef (.*?)\(\*(\w+)\)(.*);", header):
        yield f"HAS_TYPE({name}, {result}(*){parameters})"
    for kind, name, body in re.findall(r"(enum|struct) (\w+) \{(.*?)\};", header, re.DOTALL):
        if kind == "struct":
            yield from struct_facts(name, body)
        else:
            yield f"sizeof(enum {name}) == @"
            yield from (f"{value} == @" for value in re.findall(r"CUPATCH_\w+", body))


def write_abi(file):
    facts = [re.sub(r"\s+", " ", fact).replace(" )", ")") for fact in abi_facts()]
    lines = (
        f'printf("%s%ld\\n", "{fact[:-1]}", (long)({fact[:-5]}));'
        if fact.endswith("@")
        else 'puts("{}");'.format(fact.replace('"', '\\"'))
        for fact in facts
    )
    source = f"{ABI_PROLOGUE}#include <stdio.h>\nint main(void) {{ {''.join(lines)} }}"
    file.write_text(run(compile_c(source)).stdout)


def write_interface(folder, scratch):
    transcripts = {}
    for topic in (SOURCES / "interface").iterdir():
        copy = copy_with_runtime(folder, scratch / topic.stem)
        commands = re.findall(r"^[^#\n].*", topic.read_text(), re.MULTILINE)
        entries = ("\n    ".join([command, *facts_of(command, copy)]) for command in commands)
        transcripts[topic.name] = "\n".join(entries) + "\n"
    (folder / "interface").mkdir()
    for name, text in transcripts.items():
        (folder / "interface" / name).write_text(text)
    write_abi(folder / "interface/abi.txt")


def main():
    if socket.gethostname() != HOST:
        raise SystemExit(f"a trace holds the host's name; run this on a host named {HOST}")
    version = cupatch("--version").stdout.split()[1]
    with tempfile.TemporaryDirectory() as name:
        scratch, folder = Path(name), Path(name, version)
        write_programs(folder, scratch)
        write_outputs(folder, scratch)
        write_interface(folder, scratch)
        (folder / "cupatch.libs" / RUNTIME.name).unlink()
        shutil.copytree(folder, SOURCES.parent / version)


if __name__ == "__main__":
    main()
