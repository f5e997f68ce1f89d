"""The programs of fixtures/device_malloc, and what their kernels must be seen to do."""

from .compilers import compile_c, compile_cuda
from .machine import toolkit
from .paths import FIXTURES

SOURCES = FIXTURES / "device_malloc"
KERNELS = SOURCES / "kernels.cu"
WRAPPER = SOURCES / "wrapper.cu"
CHILDREN = SOURCES / "children.cu"

THREADS = 8192
NODE_BYTES = 16
_COUNTS = [1 + index % 32 for index in range(THREADS)]
_SUM = sum(index + offset for index, count in enumerate(_COUNTS) for offset in range(count))
SUM_LINE = f"sum {_SUM}\n"


def expected_totals(rounds=1):
    """Each round runs in a context of its own, or frees what the one before made."""
    size = THREADS * NODE_BYTES + 4 * sum(_COUNTS)
    leaks = THREADS // 64 * rounds
    return {
        "complete": True,
        "mallocs": 2 * THREADS * rounds,
        "frees": 2 * THREADS * rounds - leaks,
        "failed": 0,
        "bytes": size * rounds,
        "peak_bytes": size,
        "leaked_blocks": leaks,
        "leaked_bytes": leaks * NODE_BYTES,
        "invalid_frees": 0,
        "fallbacks": 0,
    }


def device_code(source, *flags):
    """A .ptx, .cubin or .fatbin file, as the first flag asks."""
    return compile_cuda(source, *flags, name=f"code.{flags[0].lstrip('-')}")


def program(*flags):
    """The kernels are named among the flags, so that the cache knows of them."""
    return compile_cuda(SOURCES / "program.cu", "-include", KERNELS, *flags)


def loader():
    stubs = toolkit() / "lib64/stubs"
    return compile_c(SOURCES / "loader.c", f"-I{toolkit() / 'include'}", f"-L{stubs}", "-lcuda")
