"""How long `extract` takes for a small kernel in a large arena of which 3 MiB have been written.

Without a GPU it runs on the test driver, which runs no kernel, so the host searches the arena.
"""

import tempfile
import time
from pathlib import Path

from support import cupatch, driver_library, has_gpu, patch, run
from support.extracting import extracted_program


def main() -> None:
    on_gpu = has_gpu()
    env = {} if on_gpu else {"LD_LIBRARY_PATH": driver_library().parent}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        app, file, one = (
            patch(extracted_program(on_gpu), folder),
            folder / "run.rec",
            folder / "one",
        )
        for mebibytes in (64, 1024, 5734) if on_gpu else (64, 1024, 2048):
            run(app, str(mebibytes), "arena", "add_direct", "read", env={"CUPATCH_RECORD": file})
            times = []
            for _ in range(3):
                start = time.perf_counter()
                cupatch("extract", file, "--launch", "1", "-o", one, env=env)
                times.append(time.perf_counter() - start)
            print(
                f"an arena of {mebibytes} MiB on {'a GPU' if on_gpu else 'the test driver'}: "
                f"{min(times):.2f} s, a file of {one.stat().st_size} bytes"
            )


if __name__ == "__main__":
    main()
