"""The decorators that compile a function with numba, and the views through which compiled code reads a row.

None allows fast-math, so every sum is taken in the order written. Compiled code allocates nothing, which
lets it drop reference counting, the main cost of slicing a state row.

Left to itself, numba treats each helper as a program. It links in all that the helper calls, optimises that, makes
machine code of it, and does so again for each set of options that the helper inherits from a caller. Here a helper is
translated to LLVM's language once, and only a whole kernel is optimised and made into machine code. numba has no
public way to ask for that, so this file uses its private parts, and no other in the package does. Before moving
numba's pin, run `tests/model`, `tests/engine/test_kernels.py` and `tests/benchmarks/first_start.py`.
"""

import ctypes
import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import config, from_dtype, njit, types
from numba.core import cgutils, compiler, lowering
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import register_pass
from numba.core.datamodel import default_manager
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typed_passes import NativeLowering
from numba.extending import lower_builtin, type_callable

from stream_blr.model.contract import Floats
from stream_blr.model.editions import edition_of, remove_other_editions

Struct = TypeVar("Struct")
Function = TypeVar("Function", bound=Callable[..., object])
Matrix = Annotated[Floats, 2]  # In an `optional` function's signature, where `Floats` is a vector.

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS = _OPTIONS | {"_nrt": True, "nopython": True, "no_cpython_wrapper": True}
_ITEMS, _DATA, _SHAPE = map(default_manager[types.float64[::1]].get_field_position, ("nitems", "data", "shape"))

# These passes of numba's search every function for what ours never have: closures, `with`, whole-array expressions,
# unrolled tuples, and functions that numba itself is to inline.
_IDLE_PASSES = {
    "with_lifting",
    "inline_closure_likes",
    "make_function_op_code_to_jit_function",
    "inline_inlinables",
    "find_literally",
    "literal_unroll",
    "LiteralPropagation",
    "inline_overloads",
    "nopython_rewrites",
    "dead_branch_prune",
}


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of one function, which knows all the libraries that it needs, directly or not."""

    def add_linking_library(self, library: Any) -> None:
        needed = [library, *library._linking_libraries] if isinstance(library, _HelperLibrary) else [library]
        self._linking_libraries: list[Any] = list(dict.fromkeys(self._linking_libraries + needed))

    def _optimize_functions(self, module: Any) -> None:
        """Leave them to the kernel's one optimisation."""
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_Library):
    """Stays as it was translated, until a kernel links it in."""

    hot_function: str | None = None  # LLVM's name for it, if it is `hot`

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _KernelLibrary(_Library):
    """Links in each helper once, and optimises the whole once."""

    def finalize(self) -> None:
        self._exported = {function.name for function in self.get_defined_functions()}
        # Of numba's own libraries LLVM takes only what is called by then, so they come last.
        self._linking_libraries.sort(key=lambda library: not isinstance(library, _HelperLibrary))
        super().finalize()

    def _optimize_final_module(self) -> None:
        hot_functions = {getattr(library, "hot_function", None) for library in self._linking_libraries} - {None}
        for function in self.get_defined_functions():
            # LLVM may drop an internal function's unused arguments, and the checks for errors that it never raises.
            if function.name not in self._exported:
                function.linkage = "internal"
            if hot_functions:
                function.add_function_attribute("noinline" if function.name in hot_functions else "optsize")
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        passes = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes.getModulePassManager().run(self._final_module, passes)


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Emits less code, by going straight to an array's element and by leaving dead variables alone."""

    def delvar(self, name: str) -> None:
        pass

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if not self._is_element(array, index):
            return super().lower_getitem(result, expression, array, index, signature)
        value = self.builder.load(self._address(array, index))
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if not self._is_element(array, index):
            return super().lower_setitem(array, index, value, signature)
        return self.builder.store(self._cast_var(value, types.float64), self._address(array, index))

    def _is_element(self, array: Any, index: Any) -> bool:
        """Say whether this is one number of a contiguous array of floats. NUMBA_BOUNDSCHECK needs numba's own code."""
        kind, indices = self.typeof(array.name), self.typeof(index.name)
        indices = indices if isinstance(indices, types.BaseTuple) else [indices]
        is_plain = kind == types.Array(types.float64, len(indices), "C") and not self.context.enable_boundscheck
        return is_plain and all(isinstance(each, types.Integer) for each in indices)

    def _address(self, array: Any, index: Any) -> Any:
        builder, values, kinds = self.builder, self.loadvar(array.name), self.typeof(index.name)
        indices = [(kinds, self.loadvar(index.name))]
        if isinstance(kinds, types.BaseTuple):
            indices = [*zip(kinds, cgutils.unpack_tuple(builder, indices[0][1], len(kinds)), strict=True)]
        offset = None
        for axis, (kind, value) in enumerate(indices):
            place = self.context.cast(builder, value, kind, types.intp)
            size = builder.extract_value(values, [_SHAPE, axis])
            if kind.signed and getattr(kind, "literal_value", -1) < 0:  # A negative index counts from the end.
                place = builder.select(builder.icmp_signed("<", place, place.type(0)), builder.add(place, size), place)
            offset = place if offset is None else builder.add(builder.mul(offset, size), place)
        return builder.gep(builder.extract_value(values, _DATA), [offset])


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "stream_blr_lowering", _Lower

    def run_pass(self, state: Any) -> Any:
        # numba lets a helper return a view only if it counts references. So it believes that it does, until here.
        state.targetctx = state.targetctx.subtarget(enable_nrt=False)
        return super().run_pass(state)


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    """numba's compiler without its idle passes, and with the classes above."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, purpose)
            for step, purpose in pipeline.passes
            if step.name() not in _IDLE_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


class _KernelCompiler(_Compiler):
    """Compiles an entry point, and meanwhile those of its helpers that no other has needed yet."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _collector_paused(), _calls_remembered():
            return super().compile_extra(function)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects that stay in use, which the collector would scan again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def _calls_remembered() -> Iterator[None]:
    """Have numba find out only once what, say, `float * int` gives. It would search several times for each `*`.

    numba compiles under a lock, so no other code is compiled meanwhile.
    """
    search, found = types.Function.get_call_type, dict[Any, Any]()

    def remembered(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if key not in found:
            found[key] = search(function, context, arguments, keywords)
        return found[key]

    types.Function.get_call_type = remembered
    try:
        yield
    finally:
        types.Function.get_call_type = search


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
        kernel = njit(cache=True, pipeline_class=_KernelCompiler, **_OPTIONS)(function)
    except RuntimeError:  # No folder is writable, so each start compiles afresh.
        return cast(Function, njit(pipeline_class=_KernelCompiler, **_OPTIONS)(function))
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
        library = _HelperLibrary(target.codegen(), function.__qualname__)
        steps = _Compiler(cpu_target.typing_context, target, library, arguments, None, flags, {})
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
    array = builder.insert_value(array, builder.gep(builder.extract_value(array, _DATA), [start]), _DATA)
    return builder.insert_value(builder.insert_value(array, length, _ITEMS), length, [_SHAPE, 0])


def _build_struct(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the code of a struct's view: a pointer into the row, cast to the struct's type."""
    data = builder.extract_value(arguments[0], _DATA)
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
