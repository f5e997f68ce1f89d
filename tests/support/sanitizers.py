"""Runs a patched program with a hooks library that is built with a sanitizer."""

import fcntl
import shutil

from .emulation import native_only
from .machine import require_program
from .paths import CACHE, ROOT
from .processes import run

OPTIONS = {
    # A child inherits the blocks of threads that it does not have.
    "ASAN_OPTIONS": "detect_leaks=0",
    "TSAN_OPTIONS": "atexit_sleep_ms=0:report_thread_leaks=0",
}


def sanitizer_flags(sanitizer):
    native_only("the sanitizers' libraries are built for this machine")
    return [f"-fsanitize={sanitizer}", "-g"]


def use_sanitized_runtime(sanitizer, patched_folder):
    """Call it after the last file is patched, as that brings the usual library."""
    folder = CACHE / f"runtime-{sanitizer}"
    options = ("-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=Debug", f"-DCUPATCH_SANITIZE={sanitizer}")
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(require_program("cmake"), "-S", ROOT, "-B", folder, "-GNinja", *options)
        run("cmake", "--build", folder, "--target", "cupatch_runtime", timeout=400)
        shutil.copy(folder / "lib/cupatch/libcupatch.so.1", patched_folder / "cupatch.libs")


def run_sanitized(*command, env, **options):
    """Some kernels randomise addresses more widely than the sanitizers can take."""
    return run("setarch", "-R", *command, env=OPTIONS | env, **options)
