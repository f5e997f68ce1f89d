"""The API tables, for tests of the tables themselves: their tools, and programs that read them."""

import importlib
import sys

from .cache import cached
from .compilers import compile_c
from .paths import ROOT
from .processes import run

API = ROOT / "runtime/api"
GENERATE = (sys.executable, "-B", API / "tools/generate.py")


def table_tool(name):
    """Imports a module of runtime/api/tools."""
    sys.path.append(str(API / "tools"))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.pop()


def generated():
    """The folder of what the build makes from the tables."""
    inputs = sorted([*API.glob("tables/*.txt"), *API.glob("tools/*.py")])
    return cached("tables", inputs, lambda to: run(*GENERATE, to / "generated")) / "generated"


def compile_with_tables(source, *flags):
    """Builds a program that includes "api/table.h". An install has no library for that."""
    sources = [source, generated() / "packed.c", API / "table.c", API / "unpack.c"]
    base = ("buffer", "error", "io", "lock", "map", "memory_file", "namespace", "signals")
    base += ("stub_library", "text")
    sources += [ROOT / f"runtime/base/{name}.c" for name in base]
    folders = (ROOT / "runtime", ROOT / "runtime/include", generated().parent)
    includes = (f"-I{folder}" for folder in folders)
    return compile_c(sources, "-O0", "-D_GNU_SOURCE", *includes, "-ldl", *flags)
