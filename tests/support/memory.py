"""What the tests of the memory account, the faults and the pool share, with and without a GPU."""

import functools

from .compilers import SHARED, compile_c, stripped
from .driver import driver_flags
from .machine import toolkit, unavailable
from .paths import FIXTURES

MIB = 1 << 20

# The output of the fixtures of these names under a limit of 8 MiB, and what they leave unfreed.
UNDER_8_MIB = {
    "driver_allocators": (
        "plain 6 2 0\npitched 6 2 0\nmanaged 6 2 0\nasync 6 2 0\npool 6 2 0\nphysical 6 2 0\n"
        "array 6 2 0\narray-3d 6 2 0\nmipmap 6.25 2 0\ncaptured 6 2 0\nbuilt 6 2 0\n",
        {"peak_bytes": 6.25 * MIB, "unfreed_allocations": 0, "unfreed_bytes": 0},
    ),
    "driver_lifetimes": (
        "mappings 4 4 2 2 0\nown-context 3 2\nrelaunch 0 4 4 4 0\nreset 2 0\nlast-release 2 0\n",
        {"peak_bytes": 6 * MIB, "unfreed_allocations": 3, "unfreed_bytes": 7 * MIB},
    ),
}


def printed_copies(stats):
    """The stats' copies, as driver_copies.c prints its own."""
    return "".join(f"{way} {row['count']} {row['bytes']}\n" for way, row in stats["copies"].items())


def cuda_headers():
    return f"-I{toolkit() / 'include'}"


def require_managed_pools():
    if "CU_MEM_ALLOCATION_TYPE_MANAGED" not in (toolkit() / "include/cuda.h").read_text():
        unavailable("managed pools need the headers of CUDA 13")


@functools.cache
def small_cudart(name="libcudart.so.13"):
    """fixtures/cudart/small.c, on the test driver."""
    flags = (*SHARED, f"-Wl,-Bsymbolic,-soname,{name}", *driver_flags())
    return compile_c(FIXTURES / "cudart/small.c", *flags, name=name)


def small_cudart_flags():
    return (small_cudart(), f"-Wl,--disable-new-dtags,-rpath,{small_cudart().parent}")


def pool_hook():
    return compile_c(FIXTURES / "hooks/pool.c", *SHARED, "-O2", cuda_headers(), name="pool.so")


def stripped_churn():
    """The allocation-heavy program, with the toolkit's static cudart."""
    cudart = (toolkit() / "lib64/libcudart_static.a", "-ldl", "-lrt", "-lstdc++")
    return stripped(compile_c(FIXTURES / "programs/churn.c", cuda_headers(), *cudart, name="churn"))
