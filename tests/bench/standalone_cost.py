"""What --standalone adds to a program with a static cudart: in size, and from start to exit."""

import statistics
import tempfile

from support import compile_c, patch, stripped
from support.rewriting import WORK, cudart_flags
from support.turns import start_milliseconds

STARTS = 500
# It makes no CUDA call, since starting a real driver would hide all else.
MAIN = "int work(void); int main(int argc, char **argv) { return argc > 1 && work(); }"


def main():
    plain = stripped(compile_c([WORK, MAIN], *cudart_flags()))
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
