"""How numba compiles the CPU kernels."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

# No kernel allocates, so numba's reference counting (_nrt) would be pure cost.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
inner = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
# For what is called per value with several arrays, each of which takes seven or more words to pass.
inlined = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def entry(function: Callable[..., Any]) -> Any:
    # numba's disk cache notices changes to the function's file only. It names its files after the function, so
    # this makes it notice changes to the code that is compiled in from the others.
    folder = Path(__file__).parent
    sources = ((folder / name).read_bytes() for name in ("compiling.py", "../contract.py", "simd.py", "products.py"))
    function.__qualname__ += f"_{zlib.crc32(b''.join(sources)):08x}"
    kernel = numba.njit(nogil=True, **_OPTIONS)(function)
    # With no folder of the user's to write in, each process compiles anew. A shared one would let others plant code.
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel
