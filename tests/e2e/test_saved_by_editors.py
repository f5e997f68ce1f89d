"""Swap files, wrappers and replacement kernels, as editors on any system save them."""

import pytest

from support import FIXTURES, compile_c, cupatch, driver_flags, driver_library, patch, run
from support.device_malloc import KERNELS, WRAPPER, device_code
from support.snippets import driver_program
from support.swapping import Job, device_image, driver_loop, save

pytestmark = pytest.mark.toolkit

STEP = "_Z4stepPii"
SOURCE = "__global__ void step(int *out, int seed) { *out = seed + %s; }\n"
SWAPPED = "swapped in step(int*, int)"
ADVICE = "it is saved as UTF-16; save it as UTF-8"


def windows(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


@pytest.fixture
def job(tmp_path):
    with Job(patch(driver_loop(), tmp_path), folder=tmp_path / "swap") as job:
        assert job.ask("launch", STEP) == 0
        yield job


def test_options_are_read_however_their_line_is_spaced(job):
    for line in [
        "//cupatch:-DA=1 -DB=2",
        "  \t// cupatch: -DA=1\t-DB=2 ",
        "///  CUPATCH : -DA=1 -DB=2",
        "// cupatch: -DA=1 -DB=2\n// cupatch: swaps this in",
        "/* Cupatch: -DA=1 -DB=2 */",
        "// cupatch: -DA=1\n\n// // cupatch: -bad\n// cupatch is no option\n// cupatch: -DB=2",
    ]:
        assert job.save("step.cu", windows(f"{line}\n{SOURCE % 'A + B'}")).endswith(SWAPPED)


def test_headers_may_have_a_mark_and_share_a_name(job, tmp_path):
    save(job.folder / "a/one.h", windows('#pragma once\n#include "n.h"\nstruct One {};\n'))
    save(job.folder / "a/n.h", windows("#define A 1"))
    save(job.folder / "n.h", '#include "a/../a/one.h"\n#include <cstdint>\n#define B 2\n')
    save(tmp_path / "far/far.h", windows("#define C 3\n"))
    text = f'// cupatch: -I{tmp_path}/far\n#include "a/one.h"\n#include "n.h"\n#include <far.h>\n'
    assert job.save("step.cu", text + SOURCE % "A + B + C").endswith(SWAPPED)
    assert job.save("a/n.h", windows("\nint oops = nothing;")).count("a/n.h(2): error") == 1


def test_a_utf_16_header_that_is_never_included_does_no_harm(job):
    save(job.folder / "wide.h", "#define N 2".encode("utf-16"))
    text = '#ifdef _WIN32\n#include "wide.h"\n#endif\n' + SOURCE % 1
    assert job.save("step.cu", text).endswith(SWAPPED)


def test_lines_may_end_in_a_carriage_return_alone(job):
    save(job.folder / "n.h", "// A comment.\r#define N 1\r")
    assert job.save("step.cu", '// Another.\r#include "n.h"\r' + SOURCE[:-1] % "N").endswith(
        SWAPPED
    )


def test_ptx_may_have_a_mark(job):
    ptx = device_image(SOURCE % 1, "-ptx", "-arch=compute_75").decode()
    assert job.save("step.ptx", windows(ptx)).endswith(SWAPPED)


def test_utf16_is_named_as_the_cause(job):
    for number, encoding in enumerate(["utf-16", "utf-16-le", "utf-16-be"]):
        assert ADVICE in job.save("step.cu", (SOURCE % number).encode(encoding))
    assert ADVICE in job.save("other.ptx", ".version 8.0".encode("utf-16"))
    save(job.folder / "n.h", "#define N 1\n".encode("utf-16"))
    assert f"n.h: {ADVICE}" in job.save("step.cu", '#include "n.h"\n' + SOURCE % "N")


def test_a_saved_source_and_its_options_may_come_back_from_windows(job):
    save(job.folder / ".source", windows(SOURCE % "N"))
    options = "cupatch sources 1\nfile .source\nhash 1\nname s.cu\n  option\t-DN=1 \n"
    options += "option -arch=sm_90\n"
    assert job.save("s-0.1.options", windows(options)).endswith(SWAPPED)


def test_a_wrapper_may_have_a_mark(tmp_path):
    body = """
        CUcontext context; CUmodule module;
        cuCtxCreate_v2(&context, 0, 0);
        static char image[1 << 20];
        return !fread(image, 1, sizeof image, fopen(argv[1], "r"))
            || cuModuleLoadData(&module, image);
    """
    app = patch(driver_program(body), tmp_path)
    kernels = device_code(KERNELS, "-cubin", "-arch=sm_90")
    ptx = device_code(WRAPPER, "-ptx", "-arch=compute_75", "-rdc=true").read_text()
    save(tmp_path / "w.h", windows(WRAPPER.read_text()))
    save(tmp_path / "wide.h", WRAPPER.read_text().encode("utf-16"))

    def said(name, content, status=0):
        save(tmp_path / name, content)
        settings = {"CUPATCH_DEVICE_MALLOC": tmp_path / name}
        return run(app, kernels, env=settings, status=status).stderr

    assert said("w.ptx", windows(ptx)) == said("w.cu", windows('#include "w.h"')) == ""
    assert ADVICE in said("w.cu", "// text".encode("utf-16"), status=2)
    assert f"wide.h: {ADVICE}" in said("w.cu", '#include "wide.h"', status=None)


def test_a_replacement_for_a_replay_may_have_a_mark(tmp_path):
    app = patch(compile_c(FIXTURES / "replay/steps.c", *driver_flags()), tmp_path)
    run(app, "launch", "read", env={"CUPATCH_RECORD": tmp_path / "r"})
    ptx = ".version 8.0\n.target sm_50\n.entry add(.param .u64 a, .param .f32 b) {}\n"
    source = 'extern "C" __global__ void add(float **to, float amount) {}\n'

    def replay(name, content):
        save(tmp_path / name, content)
        env = {"LD_LIBRARY_PATH": driver_library().parent}
        done = cupatch("replay", tmp_path / "r", "--kernel", tmp_path / name, env=env, status=None)
        return done.returncode, done.stderr

    assert replay("k.ptx", windows(ptx)) == (0, "")
    assert replay("k.cu", windows(source)) == replay("k.cu", source)
    status, said = replay("k.cu", source.encode("utf-16"))
    assert (status, said.endswith(f"k.cu: {ADVICE}\n")) == (2, True)
