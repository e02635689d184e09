"""The decorators that compile a function with numba, and the views through which compiled code reads a row.

None allows fast-math, so every sum is taken in the order written. Compiled code allocates nothing, which
lets it drop reference counting, the main cost of slicing a state row.
"""

import ctypes
import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import config, from_dtype, njit, types
from numba.core import cgutils, compiler
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, type_callable

from stream_blr.model.contract import Floats
from stream_blr.model.editions import edition_of, remove_other_editions
from stream_blr.model.jit_compiler import DATA, ITEMS, SHAPE, HelperLibrary, KernelCompiler, LeanCompiler

Struct = TypeVar("Struct")
Function = TypeVar("Function", bound=Callable[..., object])
Matrix = Annotated[Floats, 2]  # In an `optional` function's signature, where `Floats` is a vector.

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS = _OPTIONS | {"_nrt": True, "nopython": True, "no_cpython_wrapper": True}


def _compile_calls(function: Callable[..., object], typer: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Give compiled calls of a function the type or signature that `typer` returns, and the code that `emit` does."""
    vars(typer)["pysig"] = inspect.signature(function)
    type_callable(function)(lambda _: typer)
    lower_builtin(function, types.VarArg(types.Any))(emit)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code for the next start."""
    name, edition = function.__qualname__, edition_of(function.__module__)
    # numba's cache goes by this name. Without the edition in it, a change to a helper in another file goes unseen.
    function.__qualname__ = f"{name}_{edition}"
    try:
        kernel = njit(cache=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    except RuntimeError:  # No folder is writable, so each start compiles afresh.
        return cast(Function, njit(pipeline_class=KernelCompiler, **_OPTIONS)(function))
    # Under NUMBA_DISABLE_JIT numba hands the function back, and there is no cache.
    if kernel is not function:
        remove_other_editions(kernel.stats.cache_path, function.__module__, name, edition)
        kernel._cache.load_overload = partial(_load_cached, kernel._cache)
    return cast(Function, kernel)


def _load_cached(kernel_cache: Any, signature: Any, target: Any) -> Any:
    """Load a kernel as numba does, but without first importing all that numba can compile, which is slow."""
    rtsys.initialize(target)
    with kernel_cache._guard_against_spurious_io_errors():
        return kernel_cache._load_overload(signature, target)


def helper(function: Function) -> Function:
    """Let compiled code call a function. To Python it stays an ordinary one."""
    return _link_into_callers(function)


def inlined(function: Function) -> Function:
    """Make a helper for a function that costs less to run than to call. Inlining a larger one only slows compiling."""
    return _link_into_callers(function, forceinline=True)


def hot(function: Function) -> Function:
    """Make a helper in whose loops a kernel spends its time. The rest of such a kernel is compiled to be small.

    Unrolling and vectorising every loop of a large kernel takes longer than all the rest of LLVM's work.
    """
    return _link_into_callers(function, is_hot=True)


def _link_into_callers(function: Function, forceinline: bool = False, is_hot: bool = False) -> Function:
    """Translate a function when compiled code first calls it, and make it part of each kernel that does."""

    @cache
    def translated(*arguments: Any) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, _HELPER_OPTIONS | {"forceinline": forceinline})
        flags.no_compile = True
        library = HelperLibrary(target.codegen(), function.__qualname__)
        steps = LeanCompiler(cpu_target.typing_context, target, library, arguments, None, flags, {})
        result = steps.compile_extra(function)
        library.hot_function = result.fndesc.llvm_func_name if is_hot else None
        return result

    def signature_for(*arguments: Any) -> Any:
        # To numba each constant is a type of its own, which would be translated for separately.
        return translated(*map(types.unliteral, arguments)).signature

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = translated(*signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    _compile_calls(function, signature_for, emit_call)
    return function


_loaders: dict[Callable[..., object], Callable[[], None]] = {}


def optional(function: Function) -> Function:
    """Make a helper that few jobs need, and that is therefore compiled apart from the kernels that call it.

    They call it through a pointer, which `load` sets. Its types are taken from its annotations.
    """
    *arguments, result = map(_numba_type, function.__annotations__.values())
    signature, symbol = result(*arguments), f"{function.__module__}.{function.__name__}"
    kernel: Any = entry_point(function)
    pointer = ctypes.c_void_p()
    llvm.add_symbol(symbol, ctypes.addressof(pointer))

    def set_pointer() -> None:
        if not pointer.value and not config.DISABLE_JIT:
            kernel.compile(signature)
            compiled = kernel.overloads[signature.args]
            pointer.value = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    def emit_call(context: Any, builder: Any, _: Any, values: Any) -> Any:
        calls = context.call_conv
        kind = calls.get_function_type(result, arguments).as_pointer()
        callee = builder.load(builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, kind, symbol))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, callee)):
            calls.return_user_exc(builder, RuntimeError, (f"{symbol} is called before it is loaded",))
        status, value = calls.call_function(builder, callee, result, arguments, values)
        with cgutils.if_unlikely(builder, status.is_error):
            calls.return_status_propagate(builder, status)
        return value

    _compile_calls(function, lambda *_: signature, emit_call)
    _loaders[function] = set_pointer
    return function


def load(function: Callable[..., object]) -> None:
    """Compile an `optional` function, or load it from the cache, unless that is done. Kernels may then call it."""
    _loaders[function]()


def _numba_type(annotation: Any) -> Any:
    """Return numba's type for a scalar, an array of floats, or a tuple of them, which may be named."""
    if get_origin(annotation) is tuple:
        return types.Tuple([_numba_type(each) for each in get_args(annotation)])
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types([*map(_numba_type, annotation.__annotations__.values())], annotation)
    scalars = {None: types.none, bool: types.boolean, int: types.int64, float: types.float64}
    arrays: dict[Any, Any] = {Floats: types.float64[::1], Matrix: types.float64[:, ::1]}
    return (scalars | arrays)[annotation]


def part(values: Floats, start: int, length: int) -> Floats:
    """Return a slice that is known to fit. Compiled, it skips clamping both ends, which costs a tenth of a step."""
    return values[start : start + length]


def _build_part(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the code of `part`: the same array, with its start moved and its length replaced."""
    array, start, length = arguments
    array = builder.insert_value(array, builder.gep(builder.extract_value(array, DATA), [start]), DATA)
    return builder.insert_value(builder.insert_value(array, length, ITEMS), length, [SHAPE, 0])


def _build_struct(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the code of a struct's view: a pointer into the row, cast to the struct's type."""
    data = builder.extract_value(arguments[0], DATA)
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(signature.return_type))


_compile_calls(part, lambda values, start, length: values, _build_part)


def struct_view(kind: type[Struct]) -> tuple[int, Callable[[Floats, int], Struct]]:
    """Return how many floats a class declares, and a function that views so many numbers of a row under their names.

    Writing to a field of the view writes to the row. The order of the fields is therefore part of the stored format. No
    field may be named like a method of a numpy scalar, such as `mean`, which would hide it from uncompiled code.
    """
    dtype = np.dtype((np.record, [(name, np.float64) for name in kind.__annotations__]))
    size = len(kind.__annotations__)

    def view_at(row: Floats, start: int) -> Struct:
        return cast(Struct, part(row, start, size).view(dtype)[0])

    _compile_calls(view_at, lambda row, start: from_dtype(dtype), _build_struct)
    return size, view_at
