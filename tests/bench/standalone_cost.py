"""What --standalone adds to a stripped nvcc program: to its size, and from start to exit."""

import os
import statistics
import tempfile
import time

from support import patch, stripped
from support.rewriting import cudart_program

STARTS = 500


def start_milliseconds(program):
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(program, [program], {}, file_actions=quiet), 0)
    return (time.perf_counter() - start) * 1000


def main():
    plain = stripped(cudart_program())
    with tempfile.TemporaryDirectory() as folder:
        files = {
            "with a folder": patch(plain, folder),
            "standalone": patch(plain, folder, "--standalone", name="standalone"),
        }
        rounds = [
            [start_milliseconds(each) for each in (plain, *files.values())] for _ in range(STARTS)
        ]
        before, *times = map(statistics.median, zip(*rounds, strict=True))
        print(f"plain          {plain.stat().st_size / 1024:6.0f} KiB  {before:5.2f} ms")
        for (name, file), after in zip(files.items(), times, strict=True):
            growth = (file.stat().st_size - plain.stat().st_size) / 1024
            print(f"{name:14} {growth:+6.0f} KiB  {after - before:+5.2f} ms")


if __name__ == "__main__":
    main()
