"""`verify`: a program against the model that it came from, by output and by module."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.checking.comparison import (
    Comparison,
    Difference,
    check_limit,
    compare_leaves,
    difference,
    leaves_of,
    table,
)
from tilecast.checking.onnx_runtime import OnnxReference
from tilecast.checking.pytorch import run_with_hooks
from tilecast.checking.taps import Tap, choose_taps, run_with_taps
from tilecast.checking.xla import result_of_xla
from tilecast.errors import InputError, ModelError, OptionError, UnsupportedError
from tilecast.frontends.examples import split_example
from tilecast.frontends.onnx.opened import OnnxModel
from tilecast.frontends.onnx.sources import is_onnx, open_onnx
from tilecast.frontends.stablehlo.sources import is_stablehlo
from tilecast.ir.dtypes import FLOATS, Array
from tilecast.runtime.program import Program
from tilecast.runtime.signature import BoundCall
from tilecast.runtime.tolerances import dtype_tolerance, precision_tolerance

_MODULES_SHOWN = 5


@dataclass(frozen=True)
class Verification:
    outputs: Comparison
    modules: tuple[Difference, ...]  # in the order in which they run
    note: str = ""  # why modules were not compared, or what is fused with the first that diverges

    @property
    def first_divergence(self) -> str | None:
        """The name of the first module whose result is not the model's."""
        return next((module.name for module in self.modules if not module.passed), None)

    @property
    def passed(self) -> bool:
        return self.outputs.passed and self.first_divergence is None

    def _verdict(self) -> str:
        if self.passed:
            return f"passed: {len(self.outputs.tensors)} outputs and {len(self.modules)} modules"
        if not self.modules:
            return "FAILED: the outputs differ"
        if self.first_divergence is None:
            return "FAILED: the outputs differ, and no module before them does"
        return f"FAILED: the first module that diverges is {self.first_divergence}"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        """The modules shown are those up to the first that diverges, or else the least exact."""
        lines = [*table("output", self.outputs.tensors)]
        if self.first_divergence is not None:
            end = [module.passed for module in self.modules].index(False) + 1
            lines += ["", *table("module", self.modules[:end][-_MODULES_SHOWN:])]
        elif self.modules:
            worst = sorted(self.modules, key=lambda it: -it.relative_error)[:_MODULES_SHOWN]
            lines += ["", *table("module, least exact first", worst)]
        return "\n".join([*lines, "", *filter(None, [self.note]), self._verdict()])


def verify(
    program: Program,
    model: Any,
    inputs: Sequence[Any] | Mapping[str, Any],
    *,
    tolerance: float | None = None,
    function: str | None = None,
    weights: Any = None,
) -> Verification:
    """Run the program and its model on `inputs`, and compare them as `compare` does.

    Modules are compared on the program's own kernels and converted weights. `tolerance` defaults by
    the coarsest type or precision in the program. With `skip_padding`, only real positions count.

    A StableHLO file or a JAX function runs on XLA, with `function` and `weights` as in `compile`,
    and an ONNX file on ONNX Runtime. Only their outputs are compared.
    """
    if not isinstance(program, Program):
        fix = "pass a program first; a model of `from_pretrained` has its own in `.programs`"
        raise InputError(f"cannot verify a {type(program).__name__}", fix=fix)
    check_limit("tolerance", tolerance)
    if is_onnx(model):
        return _against_onnx_runtime(
            program, open_onnx(model, function), inputs, weights, tolerance
        )
    if is_stablehlo(model):
        args, kwargs = split_example(inputs)
        call = program._function.signature.bind(args, kwargs)
        sources = program._module.weights.sources
        expected = result_of_xla(model, inputs, function, weights, sources, call)
        outputs = _Judge(program, call, tolerance).outputs(expected, program(*args, **kwargs))
        return Verification(outputs, ())
    if function is not None or weights is not None:
        raise OptionError("function and weights are for StableHLO or ONNX files and JAX functions")
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        problem = f"cannot verify against a {type(model).__name__}"
        raise ModelError(problem, fix="pass a torch.nn.Module, a JAX function or a model's file")
    # A model of `from_pretrained` runs programs itself, and wraps the one to check them against.
    return _against_pytorch(program, inspect.unwrap(model), inputs, tolerance)


class _Judge:
    """Compares what one call gives, at the real positions and within the program's tolerance."""

    def __init__(
        self, program: Program, call: BoundCall, tolerance: float | None, least: float = 0
    ) -> None:
        arrays = dict(zip(program._function.signature.tensors, call.arrays, strict=True))
        options = program._module.options
        self._mask = arrays.get(options.mask) if options.skip_padding else None
        self._for_integers = tolerance
        self._for_floats = (
            max(_default_tolerance(program), least) if tolerance is None else tolerance
        )

    def outputs(self, expected: Any, actual: Any) -> Comparison:
        theirs, ours = (
            {name: self._real_part(leaf) for name, leaf in leaves_of(result).items()}
            for result in (expected, actual)
        )
        return compare_leaves(
            theirs, ours, lambda dtype: self._for_floats if dtype in FLOATS else self._for_integers
        )

    def module(self, name: str, returned: Sequence[Array], actual: Array) -> Difference | None:
        """Against the nearest: a module may return several tensors, and be called many times."""
        differences = (
            difference(name, self._real_part(it), self._real_part(actual), self._for_floats)
            for it in returned
            if it.shape == actual.shape
        )
        return min(differences, key=lambda it: (not it.passed, it.relative_error), default=None)

    def _real_part(self, leaf: Any) -> Any:
        """With zeros at the masked positions, if it has an element or a row for each position."""
        mask = self._mask
        if mask is None or not isinstance(leaf, np.ndarray):
            return leaf
        if leaf.shape[: mask.ndim] != mask.shape:
            return leaf
        kept = leaf.copy()
        kept[mask == 0] = 0
        return kept


def _against_onnx_runtime(
    program: Program, model: OnnxModel, inputs: Any, weights: Any, tolerance: float | None
) -> Verification:
    args, kwargs = split_example(inputs)
    call = program._function.signature.bind(args, kwargs)
    arrays = dict(zip(program._function.signature.tensors, call.arrays, strict=True))
    reference = OnnxReference(model, arrays, weights)
    least = reference.least_tolerance() if tolerance is None else 0
    judge = _Judge(program, call, tolerance, least)
    outputs = judge.outputs(reference.outputs, program(*args, **kwargs))
    note = f"the model's quantised activations allow an error of {least:.1e}" if least else ""
    if not outputs.passed:
        own = reference.difference_from_itself()
        note = f"ONNX Runtime differs from itself by {own:.1e} when its optimiser is on"
    return Verification(outputs, (), note)


def _against_pytorch(
    program: Program, model: Any, inputs: Any, tolerance: float | None
) -> Verification:
    from tilecast.frontends.pytorch.example import Example  # torch is an extra
    from tilecast.frontends.pytorch.hosting import on_host

    source, model = program._function, on_host(model)  # where nothing rounds to TF32
    example = Example.of(model, inputs)
    call = source.signature.bind(example.args, example.kwargs)
    judge = _Judge(program, call, tolerance)
    expected, returned = run_with_hooks(model, example)

    taps = choose_taps(source.graph, program._executable.graph, returned)

    def on_steady_weights() -> tuple[Comparison, list[Array] | UnsupportedError]:
        outputs = judge.outputs(expected, program(*example.args, **example.kwargs))
        try:
            return outputs, run_with_taps(program, taps, call)
        except UnsupportedError as error:
            return outputs, error

    outputs, tapped = program._module.weights.exclusively("verify", on_steady_weights)
    if isinstance(tapped, UnsupportedError):
        return Verification(outputs, (), f"modules were not compared: {tapped}")

    compared: list[tuple[Tap, Difference]] = []
    for tap, array in zip(taps, tapped, strict=True):
        if found := judge.module(tap.module, returned[tap.module], array):
            compared.append((tap, found))
    first = next((tap for tap, found in compared if not found.passed), None)
    note = ""
    if first and first.fused:
        note = f"{first.module} is computed together with {', '.join(first.fused)}"
    return Verification(outputs, tuple(found for _, found in compared), note)


def _default_tolerance(program: Program) -> float:
    options = program._module.options
    dtypes = {result.dtype for node in program._function.graph.nodes for result in node.results}
    allowed = (precision_tolerance(it, options.device) for it in options.precisions.values())
    return max([dtype_tolerance(dtypes), *(tolerance.verified for tolerance in allowed)])
