"""Turns loops and branches into jumps, so that their steps lie in the call's one command list.

The values that a loop carries, and the results of a branch, each have one buffer that is written in
place. A jump reads all that must outlive it, which is how the memory plan learns of that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TypeAlias

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import Graph, Node, Op, TensorType, Value, inlined, rebuild
from tilecast.ir.ops.sources import parameters
from tilecast.ir.printer import format_graph
from tilecast.ir.storage import body_of, storage_of
from tilecast.passes.lowering.steps import copy_of, step_of

Lowered: TypeAlias = tuple[Graph, dict[str, Graph]]  # steps, and the recipes of their weights


@dataclass(frozen=True)
class Jump(Op):
    """Go on so many steps from here: by the distance that the operand numbers, or by the last."""

    distances: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"jump({'|'.join(f'{it:+}' for it in self.distances)})"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(BOOL, ())  # only for later steps to depend on

    def distance_for(self, number: int) -> int:
        return self.distances[number if 0 <= number < len(self.distances) else -1]


def jump_of(body: Graph) -> Jump | None:
    op = body.outputs[0].op
    return op if isinstance(op, Jump) else None


def jumps_back(body: Graph) -> bool:
    jump = jump_of(body)
    return jump is not None and min(jump.distances) < 0


def flatten_control(
    graph: Graph, recipes: dict[str, Graph], lower: Callable[[Graph], Lowered]
) -> Lowered:
    """For a fused graph. `lower` makes steps of a region."""
    if not any(map(_control_of, graph.nodes)):
        return graph, recipes
    labels = {format_graph(it, origins=False): label for label, it in recipes.items()}
    recipes = dict(recipes)

    def lowered(region: Graph) -> Graph:
        """Equal recipes give one prepared weight, whichever regions they are in."""
        steps, own = lower(region)

        def share(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
            if not isinstance(node.op, ops.Weight):
                return node.with_operands(operands).results
            recipe = own[node.op.label]
            unique = f"{node.op.label}#{len(recipes)}"
            label = labels.setdefault(format_graph(recipe, origins=False), unique)
            recipes.setdefault(label, recipe)
            return replace(node.op, label=label).apply()

        return rebuild(steps, share)

    def flatten(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        match op := _control_of(node):
            case ops.While():
                writable = _with_state(op.body, op.own_operands)
                return _loop(lowered(op.condition), lowered(writable), operands)
            case ops.Case():
                return _branch([*map(lowered, op.branches)], operands[0], operands[1:])
        return node.with_operands(operands).results

    return rebuild(graph, flatten), recipes


def _control_of(step: Node) -> ops.Control | None:
    op = body_of(step).outputs[0].op if isinstance(step.op, ops.Fused) else None
    return op if isinstance(op, ops.Control) else None


def _with_state(body: Graph, count: int) -> Graph:
    """What is carried belongs to the loop, so a `Put` may change it in place."""
    state = (
        ops.State(f"in{at}", it.dtype, it.shape)() for at, it in enumerate(body.inputs[:count])
    )
    inputs = (*state, *body.inputs[count:])
    return Graph(inputs, inlined(body, inputs))


def _loop(condition: Graph, body: Graph, operands: Sequence[Value]) -> list[Value]:
    count = len(body.outputs)
    body = _writing(body, body.inputs[:count])
    inside = [*map(copy_of, operands[:count]), *operands[count:]]
    (flag,) = inlined(condition, inside)
    entered = _jump((_length(body) + 2, 1), flag)
    written = inlined(body, inside)
    left = _jump((-_length(body) - _length(condition) - 1,), entered, *inside, *written)
    return [copy_of(it, left) for it in inside[:count]]


def _branch(branches: Sequence[Graph], selector: Value, shared: Sequence[Value]) -> list[Value]:
    types = [it.type for it in branches[0].outputs]
    results, targets = [*map(_zeros, types)], parameters(types)
    branches = [_writing(Graph((*it.inputs, *targets), it.outputs), targets) for it in branches]
    *starts, end = accumulate((_length(it) + 1 for it in branches), initial=1)
    last = _jump(tuple(starts), selector)
    for start, branch in zip(starts, branches, strict=True):
        written = inlined(branch, [*shared, *results])
        last = _jump((end - start - _length(branch),), last, *written)
    return [copy_of(it, last) for it in results]


def _writing(region: Graph, targets: Sequence[Value]) -> Graph:
    """The region, then steps that put its outputs into `targets`, which are inputs of it."""
    owners = [*map(storage_of, region.outputs)]
    safe = [
        copy_of(output) if owner is not target and owner in targets else output
        for output, owner, target in zip(region.outputs, owners, targets, strict=True)
    ]
    written = (
        output if owner is target else step_of(ops.Put(), target, output)
        for output, owner, target in zip(safe, owners, targets, strict=True)
    )
    return Graph(region.inputs, tuple(written))


def _length(region: Graph) -> int:
    return sum(isinstance(node.op, ops.Fused) for node in region.nodes)


def _zeros(type_: TensorType) -> Value:
    return step_of(lambda: ops.broadcast(ops.constant(0, type_.dtype), type_.shape))


def _jump(distances: tuple[int, ...], selector: Value, *kept: Value) -> Value:
    return step_of(lambda selector, *_: Jump(distances)(selector), selector, *kept)
