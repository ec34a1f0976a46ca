"""Turns loops and branches into jumps, so that their steps lie in the call's one command list.

The values that a loop carries, and the results of a branch, each have one buffer that is written in
place. Every step becomes an effect of the graph, which fixes the distances between them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.dtypes import I32
from tilecast.ir.graph import Graph, Node, TensorType, Value, inlined, originating_from, rebuild
from tilecast.ir.ops.jump import Jump
from tilecast.ir.storage import body_of, storage_of
from tilecast.ir.structure import structure_of
from tilecast.passes.lowering.steps import copy_of, step_of

Lowered: TypeAlias = tuple[Graph, dict[str, Graph]]  # steps, and the recipes of their weights


@compiler_pass
def flatten_control(
    graph: Graph, recipes: dict[str, Graph], lower: Callable[[Graph], Lowered]
) -> Lowered:
    """For a fused graph. `lower` makes steps of a region."""
    if not any(map(_control_of, graph.nodes)):
        return graph, recipes
    labels = {structure_of(recipe): label for label, recipe in recipes.items()}
    recipes = dict(recipes)

    def lowered(region: Graph) -> Graph:
        """Equal recipes give one prepared weight, whichever regions they are in."""
        steps, own = lower(region)

        def share(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
            if not isinstance(node.op, ops.Weight):
                return node.with_operands(operands).results
            recipe = own[node.op.label]
            label = labels.setdefault(structure_of(recipe), f"{node.op.label}#{len(recipes)}")
            recipes.setdefault(label, recipe)
            return replace(node.op, label=label).apply()

        return rebuild(steps, share)

    listing = _Listing(lowered)
    outputs = listing.inline(graph, graph.inputs)
    return Graph(graph.inputs, tuple(outputs), tuple(listing.steps)), recipes


class _Listing:
    """The steps so far, each by its first result."""

    def __init__(self, lowered: Callable[[Graph], Graph]) -> None:
        self.steps: list[Value] = []
        self._lowered = lowered

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """List a fused graph's steps, and give its outputs."""
        copies = dict(zip(graph.inputs, arguments, strict=True))
        for node in (it for it in graph.nodes if it.results[0] not in copies):
            with originating_from(node.origin):
                results = self._copy(node, [copies[operand] for operand in node.operands])
            copies.update(zip(node.results, results, strict=True))
        return [copies[output] for output in graph.outputs]

    def _copy(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        match op := _control_of(node):
            case ops.While():
                return self._loop(op, operands)
            case ops.Case():
                return self._branch(op, operands[0], operands[1:])
        results = node.with_operands(operands).results
        if isinstance(node.op, ops.Fused):
            self.steps.append(results[0])
        return results

    def _loop(self, op: ops.While, operands: Sequence[Value]) -> list[Value]:
        carried = [self._add(copy_of(operand)) for operand in operands[: op.own_operands]]
        inside, top = [*carried, *operands[op.own_operands :]], len(self.steps)
        (flag,) = self.inline(self._lowered(op.condition), inside)
        test = self._reserve()
        body = self._lowered(_with_state(op.body, op.own_operands))
        self._write(self.inline(body, inside), carried)
        self._jump(self._reserve(), [top])
        self._jump(test, [len(self.steps), test + 1], flag)
        return carried

    def _branch(self, op: ops.Case, selector: Value, shared: Sequence[Value]) -> list[Value]:
        results = [self._add(_zeros(output.type)) for output in op.branches[0].outputs]
        choice, starts, ends = self._reserve(), [], []
        for branch in op.branches:
            starts.append(len(self.steps))
            self._write(self.inline(self._lowered(branch), shared), results)
            ends.append(self._reserve())
        self._jump(choice, starts, selector)
        for end in ends:
            self._jump(end, [len(self.steps)])
        return results

    def _write(self, values: Sequence[Value], targets: Sequence[Value]) -> None:
        """Each value into its target. One that lies in another's target is copied first."""
        owners = [*map(storage_of, values)]
        safe = [
            self._add(copy_of(value)) if owner is not target and owner in targets else value
            for value, owner, target in zip(values, owners, targets, strict=True)
        ]
        for value, owner, target in zip(safe, owners, targets, strict=True):
            if owner is not target:
                self._add(step_of(ops.Put(), target, value))

    def _add(self, step: Value) -> Value:
        self.steps.append(step)
        return step

    def _reserve(self) -> int:
        """A place for a jump whose targets are not listed yet."""
        self.steps.append(ops.constant(0, I32))
        return len(self.steps) - 1

    def _jump(self, at: int, targets: Sequence[int], selector: Value | None = None) -> None:
        op = Jump(tuple(target - at for target in targets))
        self.steps[at] = (
            step_of(op, selector) if selector else step_of(lambda: op(ops.constant(0, I32)))
        )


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


def _zeros(type_: TensorType) -> Value:
    return step_of(lambda: ops.broadcast(ops.constant(0, type_.dtype), type_.shape))
