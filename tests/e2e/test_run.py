"""`cupatch run`: its tools, its files, and the commands that it takes."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import (
    CUPATCH,
    PREFIX,
    RUNTIME,
    compile_c,
    cupatch,
    driver_library,
    parse_log,
    patch,
    read_stats,
    require_program,
    run,
)
from support.manual import first_example
from support.rewriting import answering_hook, copy_of, names_in, refusal
from support.running import (
    INITS,
    calls_by_process,
    init_program,
    messages,
    native_only,
    run_in,
    script,
    traces_in,
)
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program, library, program
from support.traces import calls, counts, totals

pytestmark = native_only

OUT = "cupatch-out"
WORK = f"""
    CUcontext context;
    CUdeviceptr memory;
    char result[64] = "";
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuCtxGetCurrent(&context);
    cuMemAlloc_v2(&memory, sizeof result);
    cuMemcpyHtoD_v2(memory, result, sizeof result);
    {LOAD_KERNEL}
    values = (void *)memory;
    for (int i = 0; i < (argc > 1 ? atoi(argv[1]) : 3); i++) {LAUNCH}
    cuMemcpyDtoH_v2(result, memory, sizeof result);
    puts("done");
"""
PYTHON_INITS = """
import ctypes, os
for _ in range(int(os.environ.get("RANK", 0)) + 1):
    ctypes.CDLL("libcuda.so.1").cuInit(0)
"""


def with_driver() -> dict[str, Path]:
    return {"LD_LIBRARY_PATH": driver_library().parent}


# The tools


def test_the_default_is_a_light_trace_with_gpu_times_and_a_report(tmp_path: Path) -> None:
    result = run_in(tmp_path, driver_program(WORK))
    [trace] = traces_in(tmp_path / OUT)
    assert result.stdout == "done\n"
    assert "add" in result.stderr
    assert messages(result) == [result.stderr.splitlines()[-1]]
    assert f"1 trace in {OUT}/" in messages(result)[0]
    assert names_in(tmp_path) == [OUT]
    assert totals(trace)["kernels"]["_Z3addPfi"]["timed"] > 0
    assert counts(trace)["cuCtxGetCurrent"] == 1
    assert "cuCtxGetCurrent" not in [call.name for call in calls(trace)]


@pytest.mark.parametrize("how", ["--set", "environment"])
def test_a_profile_keeps_the_users_own_detail(tmp_path: Path, how: str) -> None:
    options = ("--set", "trace_detail=all") if how == "--set" else ()
    env = {"CUPATCH_TRACE_DETAIL": "work" if options else "all"}
    run_in(tmp_path, *options, driver_program(WORK), env=env)
    [trace] = traces_in(tmp_path / OUT)
    assert "cuCtxGetCurrent" in [call.name for call in calls(trace)]


def test_the_log_alone_writes_no_file(tmp_path: Path) -> None:
    result = run_in(tmp_path, "--log", init_program(), 2)
    assert [call.name for call in parse_log(result.stderr)] == ["cuInit"] * 2
    assert names_in(tmp_path) == []


def test_tools_combine(tmp_path: Path) -> None:
    result = run_in(tmp_path, "--log", "--profile", "--hook", answering_hook(7), init_program())
    assert result.stdout == "7\n"
    assert result.stderr.startswith("cuInit(")
    assert calls_by_process(tmp_path / OUT) == [1]


def test_a_setting_that_shows_nothing_leaves_the_profile_on(tmp_path: Path) -> None:
    assert run_in(tmp_path, "--set", "fail=cuInit", init_program()).stdout != "0\n"
    assert calls_by_process(tmp_path / OUT) == [1]


def test_a_recording_replays(tmp_path: Path) -> None:
    work = WORK.replace('".entry', '".version 7.0 .target sm_75 .entry')
    run_in(tmp_path, "--record", "app.rec", driver_program(work))
    assert names_in(tmp_path) == ["app.rec"]
    cupatch("replay", tmp_path / "app.rec", "--min-readbacks", 1, env=with_driver())


def test_a_run_that_records_nothing_says_so(tmp_path: Path) -> None:
    assert "so there is no" in run_in(tmp_path, "--record", "app.rec", "true").stderr
    assert run_in(tmp_path, "--record", "app.rec", init_program()).stderr == ""
    assert "still an earlier run's" in run_in(tmp_path, "--record", "app.rec", "true").stderr


def test_programs_in_turn_keep_their_files_and_the_next_run_replaces_them(tmp_path: Path) -> None:
    app = init_program()
    run_in(tmp_path, "--set", "stats=s.json", "sh", "-c", f"{app} 1; {app} 2; true")
    found = [read_stats(file)["calls"]["cuInit"]["count"] for file in tmp_path.iterdir()]
    assert sorted(found) == [1, 2]
    run_in(tmp_path, "--set", "stats=s.json", app, 3)
    assert read_stats(tmp_path / "s.json")["calls"]["cuInit"]["count"] == 3


def test_a_command_without_cuda_is_told_so_and_leaves_nothing(tmp_path: Path) -> None:
    result = run_in(tmp_path, "cat", stdin="text")
    assert result.stdout == "text"
    assert result.stderr == (
        "cupatch: no process left a trace of CUDA calls in cupatch-out, so there is no report\n"
    )
    assert names_in(tmp_path) == []


def test_the_manuals_first_example_gives_a_report(tmp_path: Path) -> None:
    (tmp_path / "train.py").write_text(PYTHON_INITS)
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, CUPATCH.parent]))
    script(tmp_path / "example", first_example("run.md"))
    result = run("/bin/sh", "-e", "example", cwd=tmp_path, env=with_driver() | {"PATH": path})
    assert "1 trace in" in result.stderr
    assert calls_by_process(tmp_path / OUT) == [1]


# The command line


def test_options_after_the_command_are_the_commands(tmp_path: Path) -> None:
    words = ["--log", "-o", "x", "--help", "--", "", "a b"]
    for dashes in ([], ["--"]):
        result = run_in(tmp_path, *dashes, "printf", "[%s]", *words)
        assert result.stdout == "".join(f"[{word}]" for word in words)


@pytest.mark.parametrize("options", [(), ("-o", "out", "--set", "log=stderr"), ("--in-place",)])
def test_a_file_named_run_is_still_patched(tmp_path: Path, options: tuple[str, ...]) -> None:
    copy_of(init_program(), tmp_path, "run")
    run_in(tmp_path, *options)
    cupatch("verify", tmp_path / {0: "run.hooked", 1: "run", 4: "out"}[len(options)])


def test_the_log_goes_to_the_folder_unless_that_is_for_a_profile(tmp_path: Path) -> None:
    twice = ("sh", "-c", f"cd /; {init_program()} 1; {init_program()} 2; :")
    assert run_in(tmp_path, "--log", "-o", "100%p logs/", *twice).stderr == ""
    logs = (tmp_path / "100%p logs").glob("rank0.*.log")
    assert sorted(log.read_text().count("cuInit(") for log in logs) == [1, 2]

    assert "cuInit(" in run_in(tmp_path, "--log", "--profile", "-o", "both", *twice).stderr
    assert {file.suffix for file in (tmp_path / "both").iterdir()} == {".trace"}
    result = run_in(tmp_path, "--set=stats=stats.json", "-o", "none", init_program())
    assert messages(result) == [
        "cupatch: -o none is not used: only --profile and --log write there"
    ]


def test_a_file_named_run_does_not_hide_the_command(tmp_path: Path) -> None:
    copy_of(init_program(), tmp_path, "run")
    assert "COMMAND" in run_in(tmp_path, "--help").stdout.split("\n\n")[0]
    run_in(tmp_path, "-o", "out", "./run")
    assert names_in(tmp_path) == ["out", "run"]
    assert calls_by_process(tmp_path / "out") == [1]


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        (["--wish"], {}, "--wish: no such option"),
        (["--set", "memory_limit=lots"], {}, "CUPATCH_MEMORY_LIMIT=lots"),
        (["--set", "nothing=1"], {}, "no such setting"),
        ([], {"CUPATCH_FILTER": "cuMemAloc"}, "CUPATCH_FILTER=cuMemAloc"),
        (["--hook", "missing.so"], {}, "missing.so"),
        (["--hook", "/bin/sh"], {}, "a program"),
        (["--set", "cudart=./missing.so"], {}, "missing.so"),
        (["--record", "/dev/null/app.rec"], {}, "CUPATCH_RECORD=/dev/null/app.rec"),
        (["--record", "a", "--set", "log=a"], {}, "names that file too"),
        (["--record", "a", "--set", "device_malloc=stats"], {}, "CUPATCH_DEVICE_MALLOC"),
        (["--log", "--set", "log=a"], {}, "give one of them"),
        (["--profile", "--set", "trace=a"], {}, "with -o"),
        (["-o", "/dev/null"], {}, "/dev/null: Not a directory"),
    ],
)
def test_a_mistake_is_refused_before_the_command_starts(
    tmp_path: Path, options: list[str], env: dict[str, str], cause: str
) -> None:
    assert cause in refusal("run", *options, "sh", "-c", "echo started", cwd=tmp_path, env=env)
    assert names_in(tmp_path) == []


def test_no_command_is_refused(tmp_path: Path) -> None:
    assert "no command given" in refusal("run", cwd=tmp_path)


@pytest.mark.parametrize(
    ("word", "status", "cause"),
    [
        ("nothing-at-all", 127, "command not found"),
        ("./nothing", 127, "No such file"),
        ("plain", 127, "write ./plain"),
        ("30s", 127, "write --watch=30s"),
        ("A=1", 127, "write env A=1"),
        ("ls -l", 127, "without quotes"),
        ("./orphan", 127, "its interpreter, /no/python, was not found"),
        ("./dos", 127, "carriage return"),
        ("./plain", 126, "Permission denied"),
        ("idle", 126, "bin/idle: Permission denied"),
        ("./bin", 126, "Is a directory"),
        ("./garbage", 126, "Exec format error"),
    ],
)
def test_a_command_that_cannot_run_has_a_shells_status(
    tmp_path: Path, word: str, status: int, cause: str
) -> None:
    (tmp_path / "bin").mkdir()
    (tmp_path / "plain").write_text("true")
    (tmp_path / "bin/idle").write_text("true")
    script(tmp_path / "orphan", "#! /no/python -u\n")
    script(tmp_path / "dos", "#!/bin/sh\r\ntrue\r\n")
    script(tmp_path / "garbage", "\1\0\2\n")
    result = run_in(tmp_path, word, status=status, env={"PATH": tmp_path / "bin"})
    [line] = result.stderr.splitlines()
    assert cause in line
    assert not (tmp_path / OUT).exists()


def test_a_script_without_a_first_line_goes_to_the_shell(tmp_path: Path) -> None:
    script(tmp_path / "job", f'{init_program()} "$1"; exit 3')
    run_in(tmp_path, "./job", 2, status=3)
    assert calls_by_process(tmp_path / OUT) == [2]


# Children


def test_each_cuda_process_of_a_script_has_one_trace(tmp_path: Path) -> None:
    app = init_program()
    script(tmp_path / "job", f"#!/bin/bash\nls; {app} 1; cd /; {app} 2 & {app} 3; wait")
    result = run_in(tmp_path, "-o", "a/b", "./job")
    assert calls_by_process(tmp_path / "a/b") == [1, 2, 3]
    assert ["3 traces in a/b/" in line for line in messages(result)] == [True]


def test_relative_settings_hold_after_a_child_changes_its_folder(tmp_path: Path) -> None:
    copy_of(answering_hook(7), tmp_path)
    (tmp_path / "below").mkdir()
    options = ("--hook", "libanswer.so", "--set", "stats=s.json")
    command = ("sh", "-c", f"cd below; {init_program()}; true")
    assert run_in(tmp_path, *options, *command, env={"CUPATCH_LOG": "log\r"}).stdout == "7\n"
    assert names_in(tmp_path) == ["below", "libanswer.so", "log", "s.json"]


LAUNCHERS = {
    "execve": "execve(argv[1], argv + 1, NULL);",
    "execle": "execle(argv[1], argv[1], NULL, none);",
    "execvp": "clearenv(); execvp(argv[1], argv + 1);",
    "vfork": "if (!vfork()) execve(argv[1], argv + 1, none);",
    "posix_spawn": "posix_spawn(&child, argv[1], NULL, NULL, argv + 1, none);",
    "posix_spawnp": "posix_spawnp(&child, argv[1], NULL, NULL, argv + 1, none);",
    "system": "clearenv(); child = system(argv[1]);",
    "popen": 'clearenv(); pclose(popen(argv[1], "w"));',
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_child_with_an_empty_environment_is_followed(tmp_path: Path, launcher: str) -> None:
    cases = "".join(f'if (!strcmp(argv[0], "{key}")) {{ {it} }}' for key, it in LAUNCHERS.items())
    body = f"pid_t child; char *none[] = {{NULL}}; argv++; {cases} wait(NULL);"
    run_in(tmp_path, compile_c(program(body, "#include <spawn.h>")), launcher, init_program())
    assert calls_by_process(tmp_path / OUT) == [1]


def test_preloaded_libraries_of_the_user_and_of_a_child_stay(tmp_path: Path) -> None:
    greeter = library("libgreet.so", '__attribute__((constructor)) void f(void) { puts("hi"); }')
    app = init_program()
    result = run_in(tmp_path, "sh", "-c", f"LD_PRELOAD={greeter} {app} 2; true")
    assert (result.stdout, calls_by_process(tmp_path / OUT)) == ("hi\n0\n", [2])
    result = run_in(tmp_path, app, env={"LD_PRELOAD": greeter})
    assert (result.stdout, calls_by_process(tmp_path / OUT)) == ("hi\n0\n", [1])


def test_a_child_can_opt_out(tmp_path: Path) -> None:
    app = init_program()
    text = f"CUPATCH_DISABLE=1 {app} 1; env -u CUPATCH_TRACE {app} 2; {app} 3"
    run_in(tmp_path, "sh", "-c", text)
    assert calls_by_process(tmp_path / OUT) == [3]


def test_hooks_load_only_in_the_command_and_where_there_is_cuda(tmp_path: Path) -> None:
    hook = library(
        "libnamed.so",
        """__attribute__((constructor)) static void f(void) {
            dprintf(1, "in %.6s\\n", program_invocation_short_name);
        }
        CUresult cuInit(unsigned flags) { return 7; }""",
    )
    python = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    text = f'/bin/true; {init_program()}; {sys.executable} -c "{python}"; true'
    result = run_in(tmp_path, "--hook", hook, "sh", "-c", text, env=with_driver())
    assert (result.stdout, result.stderr) == ("in sh\nin app\n7\nin python\n7\n", "")


def test_no_thread_of_a_child_gets_past_a_hook_that_is_still_loading(tmp_path: Path) -> None:
    slow = "__attribute__((constructor)) static void start(void) { usleep(100000); }"
    hook = library("libslow.so", slow + "CUresult cuInit(unsigned flags) { return 7; }")
    before = """
        static int (*init)(unsigned);
        static void *call(void *unused) { printf("%d", init(0)); return unused; }
    """
    body = """
        pthread_t threads[4];
        init = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, call, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    """
    command = ("sh", "-c", f"{compile_c(program(body, before), '-ldl')}; true")
    assert run_in(tmp_path, "--hook", hook, *command, env=with_driver()).stdout == "7777"


def test_a_run_inside_a_run_has_its_own_traces(tmp_path: Path) -> None:
    app = init_program()
    run_in(tmp_path, "sh", "-c", f"{app} 1; {CUPATCH} run -o inner {app} 2")
    assert (calls_by_process(tmp_path / OUT), calls_by_process(tmp_path / "inner")) == ([1], [2])


def test_a_scripts_bad_setting_ends_only_its_cuda_program(tmp_path: Path) -> None:
    text = f"export CUPATCH_MEMORY_LIMIT=lots; /bin/true; echo $?; {init_program()}; echo $?"
    assert run_in(tmp_path, "sh", "-c", text).stdout == "0\n2\n"


def test_a_misspelt_setting_is_not_reported_by_each_child(tmp_path: Path) -> None:
    command = ("sh", "-c", "/bin/true; /bin/true; true")
    [warning] = messages(run_in(tmp_path, "--log", *command, env={"CUPATCH_MEM_LIMIT": "1G"}))
    assert "did you mean CUPATCH_MEMORY_LIMIT" in warning


def test_python_and_the_ranks_that_it_starts_have_a_trace_each(tmp_path: Path) -> None:
    """As torchrun does, the launcher calls CUDA too, and gives each worker a session."""
    launcher = f"""{PYTHON_INITS}
import subprocess, sys
for rank in "12":
    env = {{"RANK": rank, "LD_LIBRARY_PATH": os.environ["LD_LIBRARY_PATH"]}}
    subprocess.run([sys.executable, "-c", {PYTHON_INITS!r}], env=env, start_new_session=True)
"""
    run_in(tmp_path, sys.executable, "-c", launcher, env=with_driver())
    traces = traces_in(tmp_path / OUT)
    assert [(trace.name.split(".")[1], counts(trace)["cuInit"]) for trace in traces] == [
        ("rank0", 1),
        ("rank1", 2),
        ("rank2", 3),
    ]


def test_mpirun_works_inside_the_run_and_around_it(tmp_path: Path) -> None:
    mpirun = [require_program("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", 3]
    rank = ("sh", "-c", f"exec {init_program()} $((OMPI_COMM_WORLD_RANK + 1))")
    run_in(tmp_path, *mpirun, *rank)
    assert calls_by_process(tmp_path / OUT) == [1, 2, 3]
    run(*mpirun, CUPATCH, "run", *rank, cwd=tmp_path)
    assert calls_by_process(tmp_path / OUT) == [1, 2, 3]
    assert calls_by_process(tmp_path / OUT / "previous") == [1, 2, 3]


# Kinds of program


def test_a_patched_program_keeps_its_hooks_and_is_counted_once(tmp_path: Path) -> None:
    app = patch(init_program(), tmp_path / "bin", "--hook", answering_hook(7))
    for command in ([app], ["sh", "-c", f"{app}; true"]):
        result = run_in(tmp_path, *command)
        assert (result.stdout, len(messages(result))) == ("7\n", 1)
        assert calls_by_process(tmp_path / OUT) == [1]


def test_address_sanitizer_starts_and_keeps_its_options(tmp_path: Path) -> None:
    overflow = "cuInit(0); volatile char *bytes = malloc(1); bytes[argc] = 0;"
    app = driver_program(overflow, "-O0", "-fsanitize=address")
    env = {"ASAN_OPTIONS": "exitcode=9:symbolize=0"}
    assert "heap-buffer-overflow" in run_in(tmp_path, app, env=env, status=9).stderr
    result = run_in(tmp_path, "env", "ASAN_OPTIONS=exitcode=8:symbolize=0", app, status=8)
    assert "heap-buffer-overflow" in result.stderr
    assert calls_by_process(tmp_path / OUT) == [1]


def test_a_static_program_runs_and_its_children_are_seen(tmp_path: Path) -> None:
    launcher = compile_c(program("execv(argv[1], argv + 1);"), "-static")
    result = run_in(tmp_path, launcher, init_program())
    assert "a fully static program" in messages(result)[0]
    assert calls_by_process(tmp_path / OUT) == [1]


def test_a_musl_program_runs_unseen(tmp_path: Path) -> None:
    app = compile_c("int main(void) { return 5; }", compiler="musl-gcc")
    [line] = run_in(tmp_path, app, status=5).stderr.splitlines()
    assert "musl" in line


# Folders


def test_an_earlier_runs_traces_move_aside_and_other_files_stay(tmp_path: Path) -> None:
    out = tmp_path / OUT
    run_in(tmp_path, driver_program(WORK))
    shutil.copy(traces_in(out)[0], out / "run-mine.trace.kept")
    result = run_in(tmp_path, init_program(), 2)
    assert "add(" not in result.stderr
    assert (calls_by_process(out), calls_by_process(out / "previous")) == ([2], [1])

    (out / "previous/notes").touch()
    run_in(tmp_path, "nothing-at-all", status=127)
    assert (calls_by_process(out), calls_by_process(out / "previous")) == ([2], [1])
    for _ in range(2):
        run_in(tmp_path, "true")
        assert (calls_by_process(out), calls_by_process(out / "previous")) == ([], [2])
    assert (out / "run-mine.trace.kept").exists()
    assert (out / "previous/notes").exists()


def test_two_runs_at_once_share_a_folder(tmp_path: Path) -> None:
    command = [CUPATCH, "run", "sh", "-c", f"{init_program()} 1; echo ended; cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as first:
        assert [first.stdout.readline() for _ in range(2)] == ["0\n", "ended\n"]
        second = run_in(tmp_path, init_program(), 2)
        assert "1 trace in" in first.communicate()[1]
    assert "1 trace in" in second.stderr
    assert calls_by_process(tmp_path / OUT) == [1, 2]


def test_a_rank_leaves_the_traces_of_a_quicker_one(tmp_path: Path) -> None:
    for rank, inits in [(0, 1), (1, 2), (0, 3)]:
        run_in(tmp_path, init_program(), inits, env={"PMIX_RANK": rank})
    assert calls_by_process(tmp_path / OUT) == [2, 3]


def install_in(folder: Path) -> Path:
    copy_of(RUNTIME, folder / RUNTIME.parent.relative_to(PREFIX))
    return copy_of(CUPATCH, folder / "bin")


@pytest.mark.parametrize("name", ["my files 100%p", "a:b", "$LIB"])
def test_odd_names_of_folders_work(tmp_path: Path, name: str) -> None:
    folder, temporary = tmp_path / name, tmp_path / "tmp"
    temporary.mkdir()
    app = copy_of(init_program(), folder, "my app")
    command = (install_in(folder), "run", "-o", f"{name}/", "env", "-i", app)
    run(*command, cwd=folder, env={"TMPDIR": temporary})
    assert calls_by_process(folder / name) == [1]
    assert names_in(temporary) == []


def test_a_hook_may_lie_in_a_folder_with_spaces(tmp_path: Path) -> None:
    hook = copy_of(answering_hook(7), tmp_path / "my hooks")
    assert run_in(tmp_path, "--hook", hook, init_program()).stdout == "7\n"


# As a user without privileges

AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


@pytest.fixture
def site() -> Iterator[Path]:
    """Has bin/cupatch, app and the folder own/. Only the last can be written by the user."""
    if os.geteuid() != 0 or not shutil.which("setpriv"):
        pytest.skip("needs root and setpriv, to be two users")
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        install_in(top)
        driver = copy_of(driver_library(), top)
        source = program(f'{INITS} printf("%d\\n", geteuid());')
        shutil.copy(compile_c(source, driver_library()), top / "app")
        run(require_program("patchelf"), "--set-rpath", driver.parent, top / "app")
        (top / "own").mkdir()
        os.chown(top / "own", 65534, 65534)
        yield top


def test_a_read_only_folder_needs_only_another_for_the_traces(site: Path) -> None:
    command = (*AS_NOBODY, site / "bin/cupatch", "run")
    refused = run(*command, "./app", cwd=site, status=2)
    assert (refused.stdout, "Permission denied; name a folder" in refused.stderr) == ("", True)
    assert "cuInit(" in run(*command, "--log", "./app", cwd=site).stderr
    run(*command, "-o", "own", "./app", cwd=site)
    assert calls_by_process(site / "own") == [1]


def test_a_setuid_program_keeps_its_rights_and_is_said_to_be_unseen(site: Path) -> None:
    (site / "app").chmod(0o4755)
    if run(*AS_NOBODY, site / "app").stdout != "0\n0\n":
        pytest.skip("setuid has no effect here")
    result = run(*AS_NOBODY, site / "bin/cupatch", "run", "--log", site / "app")
    [line] = result.stderr.splitlines()
    assert (result.stdout, "setuid" in line) == ("0\n0\n", True)
