"""Neither a failed write of cupatch's, nor its thread, decides how the program ends."""

import os
import re
import signal
import subprocess

import pytest

from support import ROOT, patch, run
from support.snippets import LAUNCH, LOAD_KERNEL, driver_program
from support.swapping import save

HELPERS = """
    #include <signal.h>
    #include <sys/resource.h>
    static void break_pipe(int fd) {
        int ends[2];
        if (pipe(ends) != 0 || dup2(ends[1], fd) != fd) abort();
        close(ends[0]);
    }
    static void limit_files(rlim_t size) { setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, size}); }
    static void fill_file(int fd) { dup2(fileno(tmpfile()), fd); limit_files(0); }
    static volatile int caught;
    static void count(int number) { caught++; }
"""
TROUBLES = [("break_pipe", signal.SIGPIPE), ("fill_file", signal.SIGXFSZ)]


def patched(body, folder, before=""):
    return patch(driver_program(body, before=HELPERS + before), folder)


@pytest.mark.parametrize(("spoil", "number"), TROUBLES)
@pytest.mark.parametrize(
    "settings", [{"CUPATCH_LOG": "stderr"}, {"CUPATCH_STATS": "1"}, {"CUPATCH_LOG": "/dev/full"}]
)
def test_only_the_programs_own_write_to_a_spoilt_stderr_ends_it(tmp_path, spoil, number, settings):
    app = patched(f'{spoil}(2); cuInit(0); return argc > 1 ? write(2, "x", 1) : 5;', tmp_path)
    assert run(app, env=settings, status=None).returncode == 5
    assert run(app, "write", env=settings, status=None).returncode == -number


@pytest.mark.parametrize(("spoil", "number"), TROUBLES)
@pytest.mark.parametrize(
    ("send", "own"), [("", 0), ("raise(number);", 1), ("kill(getpid(), number);", 1)]
)
def test_a_program_gets_its_own_pending_signal_and_no_other(tmp_path, spoil, number, send, own):
    body = f"""
        int number = {number:d};
        sigset_t set;
        sigemptyset(&set);
        sigaddset(&set, number);
        signal(number, count);
        sigprocmask(SIG_BLOCK, &set, NULL);
        {send} {spoil}(2);
        cuInit(0);
        if (caught) return 9;
        sigprocmask(SIG_UNBLOCK, &set, NULL);
        return caught;
    """
    done = run(patched(body, tmp_path), env={"CUPATCH_LOG": "stderr"}, status=None)
    assert done.returncode == own


@pytest.mark.parametrize("name", ["LOG", "STATS", "TRACE", "RECORD"])
def test_a_limit_on_the_size_of_files_stops_the_output_with_one_line(tmp_path, name):
    app = patched(f"limit_files(100); {LOAD_KERNEL} {LAUNCH * 9} return 5;", tmp_path)
    said = run(app, env={f"CUPATCH_{name}": tmp_path / "out"}, status=5).stderr
    assert re.fullmatch(r"cupatch: .*/out: File too large; .*\n", said)


def test_a_child_does_not_wait_for_a_reader_that_has_left(tmp_path):
    body = """
        cuInit(0);
        while (access("gone", F_OK) != 0) usleep(1000);
        if (fork() == 0) return cuInit(0);
        wait(NULL);
        return 5;
    """
    app = patched(body, tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen("head -1 pipe; touch gone", shell=True, cwd=tmp_path):
        said = run(app, env={"CUPATCH_LOG": "pipe"}, cwd=tmp_path, status=5, timeout=30).stderr
    assert "Broken pipe" in said


def test_every_write_of_the_hooks_library_is_a_quiet_one():
    loud = re.compile(r"\b(write_all|p?writev?|dprintf|fprintf|fputs|fwrite|\w*fallocate)\(")
    files = [file for file in (ROOT / "runtime").rglob("*.c") if loud.search(file.read_text())]
    assert [file.name for file in files] == ["io.c"]


CONTEXT = "CUcontext context; cuDevicePrimaryCtxRetain(&context, 0); cuCtxSetCurrent(context);"
LAST_THREAD = f"""
    static pthread_t main_thread;
    static _Thread_local const char *who = "a stranger";
    static void report(void) {{ printf("the exit is left to %s", who); }}
    static void *work(void *name) {{ who = name; {CONTEXT} {LOAD_KERNEL} {LAUNCH} return NULL; }}
    static void *outlive(void *name) {{ pthread_join(main_thread, NULL); return work(name); }}
"""


@pytest.mark.parametrize(
    ("body", "last"),
    [
        ('work("main");', "main"),
        ('who = "main"; pthread_create(&t, 0, work, "worker"); pthread_join(t, 0);', "main"),
        ('work("main"); pthread_create(&t, 0, outlive, "worker");', "(worker|main)"),
    ],
)
def test_the_process_ends_with_the_programs_last_thread(tmp_path, body, last):
    body = f"pthread_t t; main_thread = pthread_self(); atexit(report); {body} pthread_exit(0);"
    app = patched(body, tmp_path, LAST_THREAD)
    done = run(app, env={"CUPATCH_SWAP": tmp_path / "kernels"}, timeout=30)
    assert re.fullmatch(f"the exit is left to {last}", done.stdout)


def test_the_folder_is_still_watched_after_the_main_thread_has_left(tmp_path):
    before = """
        static pthread_t main_thread;
        static CUfunction kernel;
        static CUcontext context;
        static void launch(void) {
            cuCtxSetCurrent(context);
            cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);
        }
        static void *work(void *unused) {
            pthread_join(main_thread, NULL);
            rename("kernels/.k.ptx", "kernels/k.ptx");
            launch();
            return NULL;
        }
    """
    body = """
        CUmodule module;
        cuCtxCreate_v2(&context, 0, 0);
        cuModuleLoadData(&module, ".entry k() {}");
        cuModuleGetFunction(&kernel, module, "k");
        launch();
        main_thread = pthread_self();
        pthread_create(&(pthread_t){0}, 0, work, 0);
        pthread_exit(0);
    """
    save(tmp_path / "kernels/.k.ptx", "")
    done = run(patched(body, tmp_path, before), env={"CUPATCH_SWAP": "kernels"}, cwd=tmp_path)
    assert "k.ptx: it is empty" in done.stderr
