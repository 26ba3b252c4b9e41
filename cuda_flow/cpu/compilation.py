"""Cached compilation of functions that call the compiled code of this package."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


def compile_with_cache(function: Callable[..., None]) -> Any:
    """Compile `function` on its first call, and cache the machine code on disk.

    Numba detects changes only in the function's own file, but names its cache files after the
    function. The name therefore gets a checksum of all the modules of this package.
    """
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    checksum = zlib.crc32(b"".join(sources))
    function.__qualname__ += f"_{checksum:08x}"
    return numba.njit(function, error_model="numpy", nogil=True, cache=True, no_cfunc_wrapper=True)
