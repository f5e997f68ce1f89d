"""fixtures/replay/extracted.c, whose launches are hard to extract, with or without a GPU."""

from . import FIXTURES, INCLUDE, RUNTIME, compile_c, driver_flags, driver_library, toolkit


def extracted_program(on_gpu=False):
    cuda = toolkit()
    driver = (f"-L{cuda}/lib64/stubs", "-lcuda") if on_gpu else driver_flags()
    return compile_c(FIXTURES / "replay/extracted.c", f"-I{cuda}/include", *driver)


def simulated_gpu():
    """The environment in which a replay runs that program's kernels on the test driver."""
    flags = ("-shared", "-fPIC", f"-I{INCLUDE}", f"-I{toolkit()}/include", "-ldl")
    return {
        "LD_LIBRARY_PATH": driver_library().parent,
        "LD_PRELOAD": RUNTIME,
        "CUPATCH_HOOKS": compile_c(FIXTURES / "replay/simulated_kernels.c", *flags),
    }
