"""The ways in which a function is compiled.

None allows fast-math, so every sum is taken in the order written. Compiled code allocates nothing, which
lets it drop reference counting, the main cost of slicing a state row.
"""

import zlib
from collections.abc import Callable
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar, cast

import numpy as np
from numba import from_dtype, njit, types
from numba.core.compiler import Compiler
from numba.extending import lower_builtin, register_jitable, type_callable

from stream_blr.model.contract import Floats

Record = TypeVar("Record")
Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _sources(place: Traversable) -> bytes:
    if place.is_dir():
        return b"".join(map(_sources, sorted(place.iterdir(), key=str)))
    return place.read_bytes() if place.name.endswith(".py") else b""


_EDITION = zlib.crc32(_sources(files("stream_blr.model")))


class _HelperCompiler(Compiler):  # type: ignore[misc]
    """Leaves a helper to be optimised once, with its entry point. numba would do it again in every caller."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.state.targetctx.codegen().create_library(function.__qualname__)
        self.state.library.enable_object_caching()
        self.state.library._optimize_final_module = lambda: None
        return super().compile_extra(function)


_HELPER_OPTIONS = _OPTIONS | {"pipeline_class": _HelperCompiler}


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
    return cast(Function, register_jitable(**_HELPER_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A helper that costs less to run than to call. Inlining a larger one only slows the compiler."""
    return cast(Function, register_jitable(forceinline=True, **_HELPER_OPTIONS)(function))


def view(function: Function) -> Function:
    """An inlined helper that returns a slice, which numba allows only with reference counting on."""
    return cast(Function, register_jitable(forceinline=True, **(_HELPER_OPTIONS | {"_nrt": True}))(function))


def part(values: Floats, start: int, length: int) -> Floats:
    """A slice that is known to fit. Compiled, it skips the clamping of both ends, which costs a tenth of a step."""
    return values[start : start + length]


def _compile_as(function: Callable[..., object], result: Callable[[Any], Any], build: Callable[..., Any]) -> None:
    """Make compiled calls of a function, whose first argument is an array, emit what `build` gives."""
    type_callable(function)(lambda _: lambda values, start, length=None: result(values))
    lower_builtin(function, types.Array, types.VarArg(types.Integer))(build)


def _build_part(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    array.data, array.nitems = builder.gep(array.data, [arguments[1]]), arguments[2]
    array.shape = builder.insert_value(array.shape, arguments[2], 0)
    return array._getvalue()


def _build_record(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(signature.return_type))


_compile_as(part, lambda values: values, _build_part)


def record_view(kind: type[Record]) -> tuple[int, Callable[[Floats, int], Record]]:
    """How many floats a class declares, and a function that views so many numbers of a row under their names."""
    dtype = np.dtype((np.record, [(name, np.float64) for name in kind.__annotations__]))
    size = len(kind.__annotations__)

    def view_at(row: Floats, start: int) -> Record:
        return cast(Record, part(row, start, size).view(dtype)[0])

    _compile_as(view_at, lambda _: from_dtype(dtype), _build_record)
    return size, view_at
