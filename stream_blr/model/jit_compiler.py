"""numba's compiler, made to do less, so that the first start is quick. `jit.py` puts it to use.

Left to itself, numba treats each helper as a program. It links in all that the helper calls, optimises that, makes
machine code of it, and does so again for each set of options that the helper inherits from a caller. Here a helper is
translated to LLVM's language once, and only a whole kernel is optimised and made into machine code. numba has no
public way to ask for that, so this file and `jit.py` use its private parts, and no others do. Before moving
numba's pin, run `tests/model`, `tests/engine/test_kernels.py` and `tests/benchmarks/first_start.py`.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import cgutils, compiler, lowering
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import register_pass
from numba.core.datamodel import default_manager
from numba.core.typed_passes import NativeLowering

# The places of an array's length, data and shape, in the struct that stands for it in compiled code.
ITEMS, DATA, SHAPE = map(default_manager[types.float64[::1]].get_field_position, ("nitems", "data", "shape"))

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
        needed = [library, *library._linking_libraries] if isinstance(library, HelperLibrary) else [library]
        self._linking_libraries: list[Any] = list(dict.fromkeys(self._linking_libraries + needed))

    def _optimize_functions(self, module: Any) -> None:
        """Leave them to the kernel's one optimisation."""
        module.data_layout = self._codegen._data_layout


class HelperLibrary(_Library):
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
        self._linking_libraries.sort(key=lambda library: not isinstance(library, HelperLibrary))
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
            size = builder.extract_value(values, [SHAPE, axis])
            if kind.signed and getattr(kind, "literal_value", -1) < 0:  # A negative index counts from the end.
                place = builder.select(builder.icmp_signed("<", place, place.type(0)), builder.add(place, size), place)
            offset = place if offset is None else builder.add(builder.mul(offset, size), place)
        return builder.gep(builder.extract_value(values, DATA), [offset])


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "stream_blr_lowering", _Lower

    def run_pass(self, state: Any) -> Any:
        # numba lets a helper return a view only if it counts references. So it believes that it does, until here.
        state.targetctx = state.targetctx.subtarget(enable_nrt=False)
        return super().run_pass(state)


class LeanCompiler(compiler.Compiler):  # type: ignore[misc]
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


class KernelCompiler(LeanCompiler):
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
