"""A patched file and its folder work wherever they are put, with no environment."""

import re
import shutil

import pytest

from support import CUPATCH, FIXTURES, RUNTIME, SHARED, compile_c, cupatch, patch, read_stats, run
from support.entry_points import inspect
from support.rewriting import answering_hook, copy_of, driver_program, names_in, refusal
from support.swapping import Job, device_image, driver_loop, save


def bare(*command, **options):
    return run("env", "-i", *command, cwd=options.pop("cwd", "/"), **options)


def shipped(tmp_path, name, *options):
    """Patches with a hook that is then deleted, and moves and renames the output."""
    hook = copy_of(answering_hook(7), tmp_path / "work")
    patch(driver_program(), tmp_path / "work/out", *(each.format(hook) for each in options))
    folder = (tmp_path / "work/out").rename(tmp_path / name)
    shutil.rmtree(tmp_path / "work")
    return (folder / "app.hooked").rename(folder / "renamed")


@pytest.mark.parametrize("option", ["--hook={}", "--set=hooks={}"])
@pytest.mark.parametrize("name", ["with space", "a:b", "$HOME", "100%p", "é;'\n"])
def test_the_output_runs_from_any_folder_through_a_link(name, option, tmp_path):
    app = shipped(tmp_path, name, option, "--set=stats=stderr")
    (tmp_path / "link").symlink_to(app.relative_to(tmp_path))
    for result in (bare(app), bare("./link", cwd=tmp_path)):
        assert result.stdout == "7\n"
        assert "cuInit" in result.stderr
    cupatch("verify", tmp_path / "link")


def test_a_folder_named_like_a_word_of_the_loaders_is_refused_by_name(tmp_path):
    result = bare(shipped(tmp_path, "$LIB", "--hook={}"), status=2)
    assert "the loader would misread" in result.stderr


def test_the_output_runs_on_a_read_only_file_system(tmp_path):
    app = shipped(tmp_path, "ro", "--hook={}", f"--set=stats={tmp_path}/stats.json")
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && ! touch "$0/x" && exec "$@"'
    read_only = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, app.parent)
    if run(*read_only, "true", status=None).returncode != 0:
        pytest.skip("needs a mount namespace")
    assert run(*read_only, "env", "-i", app, cwd=app.parent).stdout == "7\n"
    assert read_stats(tmp_path / "stats.json")["calls"]["cuInit"]["count"] == 1


@pytest.mark.parametrize("source", ["in", "in/app"])
def test_whoever_can_start_the_program_can_read_its_folder_whatever_the_umask(source, tmp_path):
    copy_of(driver_program(), tmp_path / "in")
    copy_of(FIXTURES / "device_malloc/wrapper.cu", tmp_path / "kernels/include")
    command = (CUPATCH, source, "-o", "out", "--hook", answering_hook(7), "--set=swap=kernels")
    run("sh", "-c", 'umask 077; exec "$@"', "sh", *command, cwd=tmp_path)
    [folder] = tmp_path.rglob("cupatch.libs")
    modes = {(each.is_dir(), each.stat().st_mode & 0o777) for each in [folder, *folder.rglob("*")]}
    assert modes == {(True, 0o755), (False, 0o755), (False, 0o644)}


def test_running_writes_nothing_beside_the_output(tmp_path):
    app = shipped(tmp_path, "here", "--hook={}", "--set=log=stderr")
    before = {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}
    assert bare(app, cwd=app.parent).stdout == "7\n"
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_the_environment_still_overrides_a_list_of_hooks_that_travelled(tmp_path):
    app = shipped(tmp_path, "here", "--set=hooks={}")
    assert run(app, env={"CUPATCH_HOOKS": answering_hook(8)}).stdout == "8\n"
    assert run(app, env={"CUPATCH_HOOKS": ""}).stdout == "0\n"


def test_a_bare_name_in_a_list_is_left_to_the_loader_with_a_warning(tmp_path):
    app = tmp_path / "app"
    result = cupatch(driver_program(), "-o", app, "--set=hooks=libanswer.so")
    assert "libanswer.so: not in the current folder, so it is not bundled" in result.stderr
    assert run(app, env={"LD_LIBRARY_PATH": answering_hook(8).parent}).stdout == "8\n"


def test_verify_checks_the_inputs_that_travelled(tmp_path):
    app = shipped(tmp_path, "here", "--set=hooks={}")
    [stored] = app.parent.glob("cupatch.libs/libanswer*")
    stored.write_text("changed")
    assert "has changed since it was stored" in cupatch("verify", app, status=1).stderr


def test_an_input_that_is_missing_is_refused(tmp_path):
    line = refusal(driver_program(), "-o", tmp_path / "out", "--set=hooks=./absent.so")
    assert "CUPATCH_HOOKS: ./absent.so: cannot open it" in line
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("option", ["--hook=", "--set=hooks="])
def test_the_output_never_replaces_a_hook(option, tmp_path):
    hook = copy_of(answering_hook(7), tmp_path)
    assert "would replace the input" in refusal(driver_program(), "-o", hook, f"{option}{hook}")
    assert hook.read_bytes() == answering_hook(7).read_bytes()


def test_a_hook_that_hooks_nothing_gets_a_warning(tmp_path):
    idle = compile_c("int cuInit(unsigned); int start(void) { return cuInit(0); }", *SHARED)
    command = (driver_program(), "-o", tmp_path / "out", "--hook")
    assert "no CUDA call will reach it" in cupatch(*command, idle).stderr
    assert cupatch(*command, answering_hook(7)).stderr == ""


def test_a_folder_of_kernels_travels_as_a_copy_named_by_its_content(tmp_path):
    def stored(text):
        (tmp_path / "kernels/include").mkdir(parents=True, exist_ok=True)
        (tmp_path / "kernels/include/size.h").write_text(text)
        result = cupatch(driver_program(), "-o", "app", "--set=swap=kernels/", cwd=tmp_path)
        [setting] = inspect(tmp_path / "app")["settings"]
        name = re.fullmatch(r"CUPATCH_SWAP=\$LIBS/(kernels-[0-9a-f]{16})", setting)[1]
        assert f"the program watches cupatch.libs/{name}" in result.stderr
        return tmp_path / "cupatch.libs" / name / "include/size.h"

    first, second = stored("one"), stored("two")
    assert (first.read_text(), second.read_text()) == ("one", "two")


@pytest.mark.toolkit
def test_kernels_that_travelled_are_swapped_in(tmp_path):
    kernel = device_image("__global__ void step(int *, int) {}", "-cubin", "-arch=sm_90")
    save(tmp_path / "kernels/step.cubin", kernel)
    (tmp_path / "out").mkdir()
    command = (CUPATCH, driver_loop(), "-o", "out/app", "--set=swap=kernels")
    run("sh", "-c", 'umask 002; exec "$@"', "sh", *command, cwd=tmp_path)
    shutil.rmtree(tmp_path / "kernels")
    moved = (tmp_path / "out").rename(tmp_path / "100%p")
    with Job(moved / "app", folder=tmp_path / "unused", env={"CUPATCH_SWAP": None}) as job:
        assert job.ask("launch", "_Z4stepPii") > 0
        assert "swapped in step(int*, int)" in job.message()


def test_a_device_allocator_travels_and_a_keyword_stays(tmp_path):
    source = copy_of(FIXTURES / "device_malloc/wrapper.cu", tmp_path)
    patch(driver_program(), tmp_path / "out", f"--set=device_malloc={source}")
    text = source.read_text()
    source.unlink()
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert bare(moved / "app.hooked").stdout == "0\n"

    [stored] = moved.glob("cupatch.libs/wrapper-*.cu")
    assert stored.read_text() == text
    stored.unlink()
    assert f"{stored}: No such file" in bare(moved / "app.hooked", status=2).stderr
    keyword = patch(driver_program(), tmp_path, "--set=device_malloc=pool")
    assert inspect(keyword)["settings"] == ["CUPATCH_DEVICE_MALLOC=pool"]


def test_a_folder_with_no_kernels_yet_stays_a_place_to_watch(tmp_path):
    app = patch(driver_program(), tmp_path, "--set=swap=/scratch/%h/kernels")
    assert inspect(app)["settings"] == ["CUPATCH_SWAP=/scratch/%h/kernels"]


@pytest.mark.parametrize(("release", "stays"), [("10.0.0", True), ("0.0.9", False)])
def test_a_runtime_is_replaced_unless_it_is_of_a_later_release(release, stays, tmp_path):
    def note(text):
        return b"cupatch\0" + text.encode().ljust(32, b"\0")

    ours = note(cupatch("--version").stdout.split()[1])
    assert RUNTIME.read_bytes().count(ours) == 1
    theirs = RUNTIME.read_bytes().replace(ours, note(release))
    runtime = copy_of(RUNTIME, tmp_path / "cupatch.libs")
    runtime.write_bytes(theirs)

    result = cupatch(driver_program(), "-o", tmp_path / "app", "--hook", answering_hook(7))
    assert runtime.read_bytes() == (theirs if stays else RUNTIME.read_bytes())
    assert (f"from a later release, {release}" in result.stderr) == stays
    assert run(tmp_path / "app").stdout == "7\n"
