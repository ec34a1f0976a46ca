"""`verify`: a program against the model that it came from, by output and by module."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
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
    tolerance_for,
)
from tilecast.checking.taps import Tap, choose_taps
from tilecast.checking.xla import result_of_xla
from tilecast.compiler import build
from tilecast.errors import InputError, ModelError, UnsupportedError, first_line
from tilecast.frontends.stablehlo.arguments import split_example
from tilecast.frontends.stablehlo.sources import is_stablehlo
from tilecast.ir.dtypes import BF16, FLOATS, Array
from tilecast.ir.graph import Graph
from tilecast.runtime.model import Model
from tilecast.runtime.program import Program
from tilecast.runtime.signature import Call
from tilecast.runtime.weights import borrowed

_COARSE_TOLERANCES = {"16bit": 1e-2, "8bit": 5e-2}
_MODULES_SHOWN = 5


@dataclass(frozen=True)
class Verification:
    outputs: Comparison
    modules: tuple[Difference, ...]  # in the order in which they run
    note: str = ""

    @property
    def first_divergence(self) -> str | None:
        """The name of the first module whose result is not the model's."""
        return next((it.name for it in self.modules if not it.passed), None)

    @property
    def passed(self) -> bool:
        return self.outputs.passed and self.first_divergence is None

    @property
    def verdict(self) -> str:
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
            end = [it.passed for it in self.modules].index(False) + 1
            lines += ["", *table("module", self.modules[:end][-_MODULES_SHOWN:])]
        elif self.modules:
            worst = sorted(self.modules, key=lambda it: -it.relative_error)[:_MODULES_SHOWN]
            lines += ["", *table("module, least exact first", worst)]
        return "\n".join([*lines, "", *filter(None, [self.note]), self.verdict])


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
    and only its outputs are compared.
    """
    if not isinstance(program, Program):
        raise InputError(f"cannot verify a {type(program).__name__}", fix="pass a program first")
    check_limit("tolerance", tolerance)
    source = program._model
    limit = _default_tolerance(source) if tolerance is None else tolerance

    def compared(expected: Any, actual: Any, call: Call) -> Comparison:
        real = partial(_real_part, _mask_of(source, call))
        theirs, ours = ({k: real(v) for k, v in leaves_of(it).items()} for it in (expected, actual))
        return compare_leaves(theirs, ours, lambda it: limit if it in FLOATS else tolerance)

    if is_stablehlo(model):
        args, kwargs = split_example(inputs)
        call = source.signature.bind(args, kwargs)
        expected = result_of_xla(model, inputs, function, weights, source, call)
        return Verification(compared(expected, program(*args, **kwargs), call), ())
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        problem = f"cannot verify against a {type(model).__name__}"
        raise ModelError(problem, fix="pass a torch.nn.Module, a JAX function or a StableHLO file")
    from tilecast.frontends.pytorch.example import Example  # torch is an extra
    from tilecast.frontends.pytorch.hosting import on_host

    model = on_host(model)  # where nothing rounds to TF32
    example = Example.of(model, inputs)
    call = source.signature.bind(example.args, example.kwargs)
    real = partial(_real_part, _mask_of(source, call))
    expected, returned = _run_model(model, example.transformed(lambda tensor: tensor))

    with program._sources_in_use.held:
        outputs = compared(expected, program(*example.args, **example.kwargs), call)
        taps = choose_taps(source.graph, program._executable.graph, returned)
        try:
            tapped = _run_with_taps(program, taps, call)
        except UnsupportedError as error:
            return Verification(outputs, (), f"modules were not compared: {error}")

    modules: list[Difference] = []
    note = ""
    for tap, array in zip(taps, tapped, strict=True):
        # A module may return several tensors, and may be called more than once.
        candidates = [it for it in returned[tap.module] if it.shape == array.shape]
        differences = [difference(tap.module, real(it), real(array), limit) for it in candidates]
        if differences:
            nearest = min(differences, key=lambda it: (not it.passed, it.relative_error))
            if not nearest.passed and tap.fused and all(it.passed for it in modules):
                note = f"{tap.module} is computed together with {', '.join(tap.fused)}"
            modules.append(nearest)
    return Verification(outputs, tuple(modules), note)


def _default_tolerance(source: Model) -> float:
    by_type = tolerance_for(it.dtype for node in source.graph.nodes for it in node.results)
    precisions = set(source.options.precisions.values())
    on_gpu = [tolerance_for([BF16])] if source.options.device != "cpu" else []
    coarse = [_COARSE_TOLERANCES[it] for it in precisions - {"float32"}]
    return max([by_type, *coarse, *(on_gpu if coarse else [])])


def _mask_of(source: Model, call: Call) -> Array | None:
    arrays = dict(zip(source.signature.tensors, call.arrays, strict=True))
    return arrays.get(source.options.mask) if source.options.skip_padding else None


def _real_part(mask: Array | None, leaf: Any) -> Any:
    """With zeros at the masked positions, if it has an element or a row for each position."""
    if mask is None or not isinstance(leaf, np.ndarray) or leaf.shape[: mask.ndim] != mask.shape:
        return leaf
    kept = leaf.copy()
    kept[mask == 0] = 0
    return kept


def _run_model(model: Any, example: Any) -> tuple[Any, dict[str, list[Array]]]:
    """Its result, and the tensors that each module returned."""
    from tilecast.frontends.pytorch.export import for_inference

    returned: dict[str, list[Array]] = defaultdict(list)

    def record(name: str, module: Any, arguments: Any, result: Any) -> None:
        leaves = leaves_of(result).values()  # copied, since a later module may work in place
        returned[name] += (leaf.copy() for leaf in leaves if isinstance(leaf, np.ndarray))

    with ExitStack() as hooks, for_inference(model):
        for name, module in model.named_modules(remove_duplicate=False):
            hooks.enter_context(module.register_forward_hook(partial(record, name)))
        try:
            return model(*example.args, **example.kwargs), returned
        except Exception as error:
            raise ModelError(f"the model fails on these inputs: {first_line(error)}") from error


def _run_with_taps(program: Program, taps: Sequence[Tap], call: Call) -> list[Array]:
    """Kernels are shared by structure and weights are borrowed, so little is new in this build."""
    if not taps:
        return []
    source, first = program._model, program._executable
    graph = Graph(source.graph.inputs, tuple(tap.value for tap in taps))
    executable = build(graph, source.weights.__getitem__, source.options, borrowed(first.weights))
    return executable.run(call.arrays, call.sizes)
