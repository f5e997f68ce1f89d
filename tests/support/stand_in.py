"""The stand-in cudart of fixtures/stand_in_cudart, which runs nvcc programs on the test driver."""

import functools

from .compilers import SHARED, compile_c
from .driver import driver_flags
from .machine import toolkit
from .paths import FIXTURES


@functools.cache
def stand_in_cudart(*flags):
    """Returns libstand_in_cudart.so, which finds the test driver through its own DT_RPATH.

    The flags come first, so -I gives it another version's headers. -DcudaFree=other takes a
    function away.
    """
    sources = sorted((FIXTURES / "stand_in_cudart").glob("*.c"))
    libraries = (f"-I{toolkit() / 'include'}", *driver_flags())
    return compile_c(sources, *SHARED, *flags, *libraries, name="libstand_in_cudart.so")
