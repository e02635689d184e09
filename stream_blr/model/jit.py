"""The ways in which a function is compiled.

None allows fast-math, so every sum is taken in the order written. Compiled code allocates nothing, which
lets it drop reference counting, the main cost of slicing a state row.
"""

import zlib
from collections.abc import Callable
from importlib.resources import files
from typing import TypeVar, cast

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = sorted((file for file in files("stream_blr.model").iterdir() if file.name.endswith(".py")), key=str)
_EDITION = zlib.crc32(b"".join(file.read_bytes() for file in _SOURCES))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code for the next start."""
    # numba's cache goes by this name and watches only this function's file, so a changed helper would go unseen.
    function.__qualname__ += f"_{_EDITION:08x}"
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable, so each start compiles afresh.
        return cast(Function, njit(**_OPTIONS)(function))


def helper(function: Function) -> Function:
    """Let compiled code call a function. To Python it stays an ordinary one."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A helper that costs less to run than to call. Inlining a larger one only slows the compiler."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def view(function: Function) -> Function:
    """An inlined helper that returns a slice, which numba allows only with reference counting on."""
    return cast(Function, register_jitable(forceinline=True, **(_OPTIONS | {"_nrt": True}))(function))
