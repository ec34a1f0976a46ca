"""The two ways to build a graph. Both list operations that read and write tensors by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from tilecast import ops
from tilecast.compat.refusals import Misuse, log_ignored_once, refusing, reported
from tilecast.compat.signatures import type_checked
from tilecast.compat.torch_atb.operation import Operation
from tilecast.compat.torch_atb.param import Operand, Param, Translation
from tilecast.errors import InputError

Reshape: TypeAlias = Callable[[list[int]], Sequence[int]]

MOST_TENSORS = 256  # inputs, outputs and intermediates each, in a GraphBuilder


@dataclass(frozen=True)
class _View:
    """A tensor under another shape. It is read when an operation needs it."""

    source: str
    reshapes: tuple[Reshape, ...] = ()

    def of(self, tensor: Operand) -> Operand:
        for reshape in self.reshapes:
            tensor = ops.reshape(tensor, list(reshape(list(tensor.shape))))
        return tensor


@dataclass(frozen=True)
class _Step:
    title: str
    translation: Translation
    inputs: Sequence[_View]
    outputs: Sequence[str]

    def apply(self, tensors: dict[str, Operand]) -> None:
        with reported(self.title):
            operands = [view.of(tensors[view.source]) for view in self.inputs]
            results = self.translation(*operands)
        for at in self.translation.written:
            if self.inputs[at].reshapes:  # `ops.reshape` gave a copy
                source = tensors[self.inputs[at].source]
                ops.assign(source, ops.reshape(operands[at], source.shape))
        tensors.update(zip(self.outputs, results, strict=True))


class _Steps:
    @type_checked
    def __init__(self, name: str) -> None:
        self._name = name
        self._inputs: list[str] = []
        self._outputs: list[str] = []
        self._steps: list[_Step] = []
        self._views: dict[str, _View] = {}

    def reshape(self, source: str, function: Reshape, name: str) -> Self:
        """`name` stands for `source`, in the shape that the function gives for the present one."""
        if not callable(function):
            fix = "pass a function from the old shape to the new"
            raise Misuse(f"cannot reshape {source!r} by {function!r}", at=self._name, fix=fix)
        view = self._view(source)
        self._views[name] = _View(view.source, (*view.reshapes, function))
        return self

    def build(self) -> Operation:
        inputs, steps = tuple(self._inputs), tuple(self._steps)
        outputs = [self._view(name) for name in self._outputs]
        if not inputs or not outputs or len(set(inputs)) < len(inputs):
            raise Misuse("a graph needs outputs, and inputs of different names", at=self._name)
        known = set(inputs)
        for step in steps:
            self._require_known(step.inputs, known, step.title)
            known.update(step.outputs)
        self._require_known(outputs, known, "the graph's outputs")

        def whole(*operands: Operand) -> tuple[Operand, ...]:
            tensors = dict(zip(inputs, operands, strict=True))
            for step in steps:
                step.apply(tensors)
            return tuple(view.of(tensors[view.source]) for view in outputs)

        nodes = sum(step.translation.nodes for step in steps)
        changed = {step.inputs[at].source for step in steps for at in step.translation.written}
        written = [at for at, name in enumerate(inputs) if name in changed]
        return Operation(Translation(whole, len(inputs), len(outputs), nodes, written), self._name)

    def _add(self, operation: Operation, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        if not isinstance(operation, Operation):
            raise Misuse(f"{type(operation).__name__} is no Operation", at=self._name)
        views, outputs = [*map(self._view, self._names(inputs))], self._names(outputs)
        title = f"node {len(self._steps)} ({operation.name})"
        translation = operation._consume(len(views), len(outputs))
        self._steps.append(_Step(title, translation, views, outputs))
        for name in outputs:
            self._views.pop(name, None)

    def _view(self, name: str) -> _View:
        return self._views.get(name, _View(name))

    def _names(self, names: Sequence[str]) -> list[str]:
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise Misuse(f"{names!r} is not a list of tensors' names", at=self._name)
        return list(names)

    def _require_known(self, views: Sequence[_View], known: set[str], user: str) -> None:
        for view in views:
            if view.source not in known:
                problem = f"{view.source!r}, of {user}, is no input and no earlier node's output"
                raise Misuse(problem, at=self._name)


class Node:
    __getattr__ = refusing("torch_atb.Node")

    def __init__(self, outputs: Sequence[str]) -> None:
        self._outputs, self._stream = outputs, 0

    @type_checked
    def get_output(self, index: int) -> str:
        if not 0 <= index < len(self._outputs):
            raise _NoSuchOutput(f"there is no output {index} of a node with {len(self._outputs)}")
        return self._outputs[index]

    def set_stream_id(self, stream: int) -> None:
        log_ignored_once("torch_atb", {"set_stream_id": stream})
        self._stream = stream

    def get_stream_id(self) -> int:
        return self._stream


class _NoSuchOutput(InputError, IndexError):
    pass


class Builder(_Steps):
    __getattr__ = refusing("torch_atb.Builder")

    def add_input(self, name: str) -> str:
        self._inputs += self._names([name])
        return name

    def add_node(self, inputs: Sequence[str], operation: Param | Operation) -> Node:
        operation = operation if isinstance(operation, Operation) else Operation(operation)
        outputs = [
            f"node{len(self._steps)}_outTensor{at}_{operation.name}"
            for at in range(operation.output_num)
        ]
        self._add(operation, inputs, outputs)
        return Node(outputs)

    def mark_output(self, name: str) -> None:
        if not any(name in step.outputs for step in self._steps):
            fix = "mark a name that a node's `get_output` gave"
            raise Misuse(f"{name!r} cannot be an output", at=self._name, fix=fix)
        self._outputs.append(name)

    @type_checked
    def set_execute_streams(self, streams: Sequence[int]) -> None:
        log_ignored_once("torch_atb", {"set_execute_streams": f"{len(streams)} streams"})


class GraphBuilder(_Steps):
    __getattr__ = refusing("torch_atb.GraphBuilder")

    def set_input_output(self, inputs: Sequence[str], outputs: Sequence[str]) -> Self:
        self._inputs, self._outputs = self._names(inputs), self._names(outputs)
        return self

    def add_operation(
        self, operation: Operation, inputs: Sequence[str], outputs: Sequence[str]
    ) -> Self:
        self._add(operation, inputs, outputs)
        return self

    def build(self) -> Operation:
        written = {name for step in self._steps for name in step.outputs}
        intermediates = written.difference(self._inputs, self._outputs)
        if max(map(len, (self._inputs, self._outputs, intermediates))) > MOST_TENSORS:
            problem = f"there are over {MOST_TENSORS} inputs, outputs or intermediates"
            raise Misuse(problem, at=self._name, fix="nest one graph in another")
        return super().build()
