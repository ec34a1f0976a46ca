"""The values at which a program can be compared with its model's modules.

Only values that the program already stores between kernels will do: asking for any other would
split a fused kernel, and so check code other than that which runs.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from tilecast.compiler import build
from tilecast.frontends.crosscheck.modules import enclosing, left_between, results_of_modules
from tilecast.ir import ops
from tilecast.ir.dtypes import FLOATS, Array
from tilecast.ir.graph import Graph, Value
from tilecast.ir.ops.views import viewed
from tilecast.ir.storage import storage_of
from tilecast.runtime.program import Program
from tilecast.runtime.signature import BoundCall


@dataclass(frozen=True)
class Tap:
    value: Value
    module: str  # which returns the value
    fused: tuple[str, ...]  # modules outside it that ran since the taps before


def choose_taps(source: Graph, steps: Graph, called: Container[str]) -> list[Tap]:
    """In the order in which they are computed. `called` names the modules that were seen to run."""
    whole = _modules_that_end_a_step(steps)
    leaving = {
        value: [module for module in modules if module in called]
        for value, modules in results_of_modules(source).items()
    }
    tapped = {
        value: modules
        for value, modules in leaving.items()
        if value.dtype in FLOATS and not whole.isdisjoint(modules)
    }
    taps = []
    for value, modules in sorted(tapped.items(), key=lambda it: it[0].node.birth):
        ran = _modules_behind(value, tapped).difference(enclosing(modules[0]), [""])
        around = (module for module in modules if all(module in enclosing(other) for other in ran))
        name = next(around, modules[0])
        taps.append(Tap(value, name, tuple(sorted(it for it in ran if name not in enclosing(it)))))
    return taps


def run_with_taps(program: Program, taps: Sequence[Tap], call: BoundCall) -> list[Array]:
    """Kernels are shared by structure and weights by the store, so little is new in this build."""
    if not taps:
        return []
    graph = replace(program._function.graph, outputs=tuple(tap.value for tap in taps))
    return build(graph, program._module.weights, program._module.options).run(
        call.arrays, call.sizes
    )


def _modules_that_end_a_step(steps: Graph) -> set[str]:
    fused = [node for node in steps.nodes if isinstance(node.op, ops.Fused)]
    reads = [(operand, step.origin.module) for step in fused for operand in step.operands]
    modules = set()
    for value, reader in (*reads, *((output, "") for output in steps.outputs)):
        stored = storage_of(value)
        if isinstance(stored.op, ops.Fused) and stored.dtype in FLOATS:
            last = viewed(stored.op.body.outputs[stored.node.results.index(stored)])
            modules.update(left_between(last.node.origin.module, reader))
    return modules


def _modules_behind(value: Value, tapped: Container[Value]) -> set[str]:
    seen, pending = {value}, [value]
    while pending:
        for operand in pending.pop().operands:
            if operand.operands and operand not in tapped and operand not in seen:
                seen.add(operand)
                pending.append(operand)
    return {it.node.origin.module for it in seen}
