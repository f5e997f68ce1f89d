"""The sources follow the arrows of docs/design.md, and the manual's links lead somewhere."""

import re
from collections import defaultdict

import pytest

from support import ROOT

# From the lowest up.
SHARED_FOLDERS = "cupatch generated base api stacks cubin summary settings format".split()  # noqa: SIM905


def arrows():
    lines = re.findall(r"^(\w+) -> (.*)$", (ROOT / "docs/design.md").read_text(), re.MULTILINE)
    return {source: set(targets.split()) for source, targets in lines}


def folder_of(file):
    half, *rest = file.relative_to(ROOT).parts
    return half if len(rest) == 1 else rest[0].replace("include", "cupatch")


def allowed(folder):
    if folder in SHARED_FOLDERS:
        return set(SHARED_FOLDERS[: SHARED_FOLDERS.index(folder) + 1])
    return {folder, *SHARED_FOLDERS, *arrows().get(folder, ())}


def sources():
    return [file for half in ("patcher", "runtime") for file in (ROOT / half).rglob("*.[chS]")]


def test_includes_follow_the_arrows():
    includes = [
        (file, target)
        for file in sources()
        for target in re.findall(
            r'^#include (?:"|<(?=cupatch/))(\w+)/', file.read_text(), re.MULTILINE
        )
    ]
    assert len(includes) > len(sources())
    wrong = {
        f"{file.relative_to(ROOT)} includes {target}/"
        for file, target in includes
        if target not in allowed(folder_of(file))
    }
    assert sorted(wrong) == []


def included(file):
    return re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE)


def test_private_headers_stay_in_their_folders():
    uses = [
        (file, ROOT / file.relative_to(ROOT).parts[0] / header.removesuffix("internal.h"))
        for file in sources()
        for header in included(file)
        if header.endswith("/internal.h")
    ]
    assert uses
    assert [file for file, folder in uses if folder not in file.parents] == []


def test_no_tool_includes_another():
    """A tool is a file or a folder in tools/. All may use output/, which is no tool."""
    tools = ROOT / "runtime/tools"
    uses = {
        (file.relative_to(tools).parts[0].split(".")[0], header.split("/")[1].split(".")[0])
        for file in tools.rglob("*.[ch]")
        for header in included(file)
        if header.startswith("tools/")
    }
    assert len(uses) > 10
    assert {(user, used) for user, used in uses if used not in (user, "output")} == set()


@pytest.mark.parametrize("absent", ["x86", "aarch64"])
def test_no_two_structs_share_a_name(absent):
    """A hooks library has the structs of only one processor."""
    places = defaultdict(list)
    for file in [each for each in sources() if each.parent != ROOT / "runtime/arch" / absent]:
        for name in re.findall(r"\b(?:struct|union) (\w+) (?:\{|ARRAY)", file.read_text()):
            places[name].append(str(file.relative_to(ROOT)))
    assert len(places) > 100
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


# What only one machine has: its names, then its code.
MACHINE_NAMES = (
    r"(?<!0)x86|amd64|i[36]86|aarch64|arm64|\bA64_|sbsa|ppc64|riscv|s390|-linux-gnu|ld-linux-",
    r"(?-i:\bArm\b|\bEM_(?!CUDA))|capstone",
)
MACHINE_CODE = (
    r"(?-i:\basm\b)|__asm__(?! volatile\(\"\" )",
    r"endbr|%[re]([a-d]x|[sd]i|[sbi]p)\b|%r\d+\b|rdtsc|cpuid|intrin\.h|__builtin_ia32|\b_mm\d*_",
    r"\b(adrp|bti|paciasp|autiasp|ldar|stlr)\b|\w_el0\b|\barm_\w+\.h|__ARM_|HWCAP",
    r"uc_mcontext|__jmpbuf|__attribute__\(\(target|(?<!\w)-m(arch|cpu|tls|branch|avx|sse)|-fcf-prot",
    r"syscall\(\d|#define (SYS|__NR)_",
)
MACHINE_WORDS = re.compile("|".join(MACHINE_NAMES + MACHINE_CODE), re.IGNORECASE)
PROCESSORS = ("x86", "aarch64")


def lines_with(pattern, files):
    return [
        f"{file.relative_to(ROOT)}: {line.strip()}"
        for file in files
        for line in file.read_text(errors="replace").splitlines()
        if re.search(pattern, line)
    ]


@pytest.mark.parametrize(("half", "header"), [("patcher", "arch.h"), ("runtime", "machine.h")])
def test_only_arch_names_a_machine(half, header):
    """Device code has assembly of its own, the tables' importer reads one machine's wheels, a
    toolchain file names its compiler, and the notices name the disassembler."""
    names = ("arch", "tools/device_malloc/device", "api/tools", "package/cross", "package/NOTICES")
    apart = {ROOT / half / name for name in names}
    outside = [
        file
        for file in (ROOT / half).rglob("*")
        if file.is_file() and not apart & {file, *file.parents}
    ]
    assert len(outside) > 50
    assert lines_with(MACHINE_WORDS, [*outside, ROOT / "CMakeLists.txt"]) == []
    assert lines_with(f'#include "arch/(?!{header})', outside) == []


@pytest.mark.parametrize("half", ["patcher", "runtime"])
def test_in_arch_each_processors_code_stays_in_its_folder(half):
    """The files above those folders may name a processor, to choose it."""
    arch = ROOT / half / "arch"
    assert sorted(each.name for each in arch.iterdir() if each.is_dir()) == sorted(PROCESSORS)
    code = re.compile("|".join(MACHINE_CODE), re.IGNORECASE)
    assert lines_with(code, arch.glob("*.[chS]")) == []
    for name in PROCESSORS:
        own = list((arch / name).iterdir())
        assert lines_with(code, own)
        assert lines_with(rf'#include "arch/(?!{name}/)\w+/', own) == []


@pytest.mark.parametrize(
    "line",
    [
        "#ifdef __x86_64__",
        "#if __ARM_FEATURE_BTI_DEFAULT",
        "case R_AARCH64_JUMP_SLOT:",
        "header->e_machine == EM_ARM",
        '__asm__ volatile("dmb ish" ::: "memory");',
        "#include <arm_neon.h>",
        "_mm_pause();",
        "context->uc_mcontext.pc",
        "syscall(324, command, 0);",
        "#define SYS_memfd_create 319",
        "add_compile_options(-mtls-dialect=gnu2)",
    ],
)
def test_machine_specific_code_is_recognized(line):
    assert MACHINE_WORDS.search(line)


def test_links_in_the_manual_lead_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
