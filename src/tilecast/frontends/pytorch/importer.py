"""Walks an exported program, and builds the same computation in the IR."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tilecast.errors import Error, InputError, ModelError, ShapeError, UnsupportedError
from tilecast.frontends.pytorch import fx
from tilecast.frontends.pytorch.advice import described
from tilecast.frontends.pytorch.aten import translation_for
from tilecast.frontends.pytorch.aten.complex_numbers import each_part, from_pairs
from tilecast.frontends.pytorch.aten.registry import arguments_of
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.fallback import run_by_torch
from tilecast.frontends.pytorch.internals import is_alias_of, pytree
from tilecast.frontends.pytorch.mapped import source_of, weight_of
from tilecast.frontends.pytorch.shapes import MustBeFixed, TracedShapes, dtype_of
from tilecast.frontends.pytorch.state import PASS_THE_STATE, keeps_state
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I32, I64, Array
from tilecast.ir.graph import Graph, Origin, TensorType, Value, originating_from
from tilecast.ir.ops.found_sizes import collecting_effects, require_true
from tilecast.ir.ops.sources import parameters, weight_names
from tilecast.ir.sizes import Expr, Size, Symbol, product
from tilecast.library.complex_numbers import Complex
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.signature import Signature


def translate(
    program: ExportedProgram, example: Example, module: torch.nn.Module
) -> tuple[ImportedModel, dict[Symbol, int]]:
    """The model, and the value that each size symbol has in the example."""
    fixed: set[Any] = set()
    while True:
        try:
            importer = _Importer(program, example, fixed)
            model = importer.model()
            _refuse_state(importer.state, module)
            return model, importer.shapes.traced
        except MustBeFixed as demand:
            if demand.symbols <= fixed:
                raise UnsupportedError("the model computes a size in an unknown way") from None
            fixed |= demand.symbols


def _refuse_state(names: set[str], module: torch.nn.Module) -> None:
    if names:
        owners = {name.rpartition(".")[0] for name in names}
        is_training = any(it.training for name, it in module.named_modules() if name in owners)
        fix = "it is in training mode, so call .eval() on it, or else " * is_training
        raise keeps_state(sorted(names), fix + PASS_THE_STATE)


class _Importer:
    def __init__(self, program: ExportedProgram, example: Example, fixed: set[Any]) -> None:
        self.program, self.example = program, example
        placeholders = program.graph.find_nodes(op="placeholder")
        self.specs = dict(zip(placeholders, program.graph_signature.input_specs, strict=True))
        given = [node for node, spec in self.specs.items() if spec.kind == InputKind.USER_INPUT]
        leaves = program.call_spec.in_spec.flatten_up_to((example.args, example.kwargs))
        self.arguments = dict(zip(given, leaves, strict=True))
        by_identity = {id(leaf): node for node, leaf in self.arguments.items()}
        self.tensors = {name: by_identity[id(it)] for name, it in example.tensors.items()}
        self.shapes = TracedShapes(program, self.tensors, fixed)
        self.weights: dict[str, Array] = {}
        self.state: set[str] = set()  # the weights that a call both reads and writes
        self._by_storage: dict[object, Value] = {}

    def model(self) -> ImportedModel:
        inputs = {}
        for name, node in self.tensors.items():
            type_ = self.shapes.type_of(node.meta["val"])
            inputs[node] = ops.Input(name, type_.dtype, type_.shape)()
        bound = self.arguments | inputs
        operands = [bound[node] if node in bound else self._operand(node) for node in self.specs]
        effects: list[Value] = []
        with collecting_effects(effects):
            results, written = self._split(self._run(self.program.graph_module, operands))
        if any(isinstance(result, Complex) for result in results):
            raise UnsupportedError(
                "the model returns complex numbers", fix="use torch.view_as_real"
            )
        effects += (
            ops.RequireSize(it.margin, it.requirement)() for it in self.shapes.assumptions()
        )
        outputs = tuple(ops.as_value(it, I64) for it in results if isinstance(it, Value | Expr))

        types = {name: inputs[node].type for name, node in self.tensors.items()}
        plain = {name: it for name, it in self.example.leaves.items() if name not in types}
        changed = [name for name, node in self.tensors.items() if node.name in written]
        signature = Signature(self.example.parameters, types, plain, self.shapes.guards(), changed)
        assemble = _assembler(results, self.program.call_spec.out_spec)
        graph = Graph(tuple(inputs.values()), outputs, tuple(effects))
        stored = {spec.target: it for spec, it in zip(self.specs.values(), operands, strict=True)}
        read = {*graph.nodes}
        self.state = {it for it in written if _is_read(stored.get(it), read)}
        weights = {name: self.weights[name] for name in weight_names(graph)}
        return ImportedModel(graph, weights, signature, assemble)

    def _operand(self, node: Node) -> Value | Complex | None:
        if not node.users:
            return None
        weight = self._weight(self.specs[node].target)
        return from_pairs(weight) if fx.has_complex(node) else weight

    def _weight(self, name: str) -> Value:
        in_state = name in self.program.state_dict
        tensor = (self.program.state_dict if in_state else self.program.constants)[name]
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        try:
            array = weight_of(tensor, name)
        except InputError as error:
            raise ModelError(f"the weight {error.problem}", fix=error.fix) from None
        if not in_state and not array.shape and not self._is_view_of_state(tensor):
            return ops.constant(array, array.dtype)
        # Tied weights are one.
        storage = source_of(tensor) or (tensor.data_ptr(), array.dtype, array.shape, array.strides)
        if storage not in self._by_storage:
            self.weights[name] = array
            self._by_storage[storage] = ops.Weight(name, array.dtype, array.shape)()
        return self._by_storage[storage]

    def _is_view_of_state(self, tensor: torch.Tensor) -> bool:
        """Then it must stay a weight, so that an update reaches it."""
        state = (it for it in self.program.state_dict.values() if torch.is_tensor(it))
        return any(is_alias_of(tensor, it) for it in state)

    def _split(self, results: Sequence[Any]) -> tuple[list[Any], set[str]]:
        """The model's own results, and the names of what it writes to, which a call never does."""
        pairs = [*zip(results, self.program.graph_signature.output_specs, strict=True)]
        own = [it for it, spec in pairs if spec.kind == OutputKind.USER_OUTPUT]
        return own, {spec.target for _, spec in pairs if spec.kind != OutputKind.USER_OUTPUT}

    def _run(self, module: GraphModule, operands: Sequence[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function" and not fx.is_assertion(node):
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                with originating_from(origin := fx.origin_of(node)), _blaming(node, origin):
                    values[node] = self._call(node, args, kwargs)
                if fx.is_in_place(node):
                    values[node.args[0]] = values[node]
        return map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _call(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if node.target is operator.getitem:
            return args[0][args[1]]
        if fx.is_number_from_data(node):
            return self.shapes.number_from(args[0], node.meta["val"])
        if fx.is_assertion_on_data(node):
            return require_true(args[0], args[1] if args[1:] else "an assertion in the model fails")
        if fx.is_branch(node):
            return self._branch(node, *args)
        if fx.is_about_sizes(node):
            return self.shapes.number(node.meta["val"])
        if (at := fx.wrapped_graph_at(node)) is not None:
            return self._run(args[at], args[at + 1 :])

        try:
            return self._translated(node, args, kwargs)
        except ShapeError:
            pinned = pytree.tree_map_only(Value, self._pinned, (args, kwargs))
            return self._translated(node, *pinned)

    def _branch(
        self,
        node: Node,
        test: Any,
        if_true: GraphModule,
        if_false: GraphModule,
        given: Sequence[Any],
    ) -> list[Value]:
        if not isinstance(test, Value):
            test = self.shapes.truth(node.args[0].meta["val"] if test is None else test)
        recorded = node.meta["val"]
        if not all(map(torch.is_tensor, recorded)) or self.shapes.has_unknown_sizes(recorded):
            raise UnsupportedError(
                "the branches of torch.cond must give tensors of the same shapes"
            )
        types, shared = (
            [*map(self.shapes.type_of, recorded)],
            [it for it in given if isinstance(it, Value)],
        )

        def region(branch: GraphModule) -> Graph:
            inputs = parameters(value.type for value in shared)
            inner = iter(inputs)
            with collecting_effects(None):
                results = self._run(
                    branch, [next(inner) if isinstance(it, Value) else it for it in given]
                )
            return Graph(inputs, tuple(map(_as_recorded, results, types)))

        number = ops.cast(ops.cast(ops.reshape(test, ()), BOOL), I32)
        return [*ops.Case((region(if_false), region(if_true))).apply(number, *shared)]

    def _pinned(self, x: Value) -> Value:
        return ops.reshape(x, self.shapes.pinned(x.shape))

    def _translated(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        positional, named = arguments_of(node.target._schema, args, kwargs)
        translation, recorded = translation_for(node), node.meta["val"]
        if translation is None:  # export has refused it, unless it may fall back
            types = pytree.tree_map_only(torch.Tensor, self.shapes.type_of, recorded)
            return run_by_torch(node, args, kwargs, types)
        if fx.has_complex(node):
            types = pytree.tree_map_only(torch.Tensor, self._type_of_a_part, recorded)
            result = translation(types, *positional, **named)
            if isinstance(result, list):
                return [*map(_parts_as_recorded, result, types, recorded)]
            return _parts_as_recorded(result, types, recorded)
        types = pytree.tree_map_only(torch.Tensor, self.shapes.provisional_type_of, recorded)
        if node.target is torch.ops.aten.as_strided.default:
            positional = self._as_stored(node.args[0].meta["val"], *positional)
        result = translation(types, *positional, **named)
        if self.shapes.learn_sizes(recorded, result):
            types = pytree.tree_map_only(torch.Tensor, self.shapes.type_of, recorded)
        if isinstance(result, Value):
            return _as_recorded(result, types)
        return [it and _as_recorded(it, type_) for it, type_ in zip(result, types, strict=True)]

    def _type_of_a_part(self, tensor: torch.Tensor) -> TensorType:
        return TensorType(
            dtype_of(tensor.dtype.to_real()), tuple(map(self.shapes.size, tensor.shape))
        )

    def _as_stored(
        self, tensor: torch.Tensor, x: Value, shape: Any, strides: Any, offset: Size | None
    ) -> list[Any]:
        """The arguments of `as_strided`, with x flat in the order of torch's memory."""
        own = [self.shapes.size(it) for it in tensor.stride()]
        order: list[int] = []
        while len(order) < x.rank:
            span = product(x.shape[axis] for axis in order)
            left = (axis for axis in range(x.rank) if axis not in order)
            axis = next((it for it in left if x.shape[it] == 1 or own[it] == span), None)
            if axis is None:
                problem = "as_strided reads a tensor with gaps or overlaps in memory"
                raise UnsupportedError(problem, fix="call .contiguous() on it first")
            order.insert(0, axis)
        start = 0 if offset is None else offset - self.shapes.size(tensor.storage_offset())
        return [ops.reshape(ops.transpose(x, order), (x.type.elements,)), shape, strides, start]


@contextmanager
def _blaming(node: Node, origin: Origin) -> Iterator[None]:
    """Gives each failure a place in the model."""
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        raise type(error)(error.problem, at=error.at or origin, fix=error.fix) from None
    except (Error, MustBeFixed):
        raise
    except Exception as error:  # a translation met arguments that it was not written for
        problem = f"{node.target} is not supported with these arguments ({described(error)})"
        raise UnsupportedError(problem, at=origin) from error


def _is_read(stored: Value | Complex | None, read: Container[object]) -> bool:
    return isinstance(stored, Complex) or (stored is not None and stored.node in read)


def _as_recorded(value: Value, type_: Any) -> Value:
    """Round to torch's type, and spell the shape as torch does: its guards may prove more."""
    return ops.reshape(ops.cast(value, type_.dtype), type_.shape)


def _parts_as_recorded(result: Any, part: TensorType, recorded: torch.Tensor) -> Value | Complex:
    if not recorded.is_complex():
        return _as_recorded(result.real if isinstance(result, Complex) else result, part)
    return each_part(lambda it: _as_recorded(it, part), result)


def _assembler(results: Sequence[Any], structure: Any) -> Callable[[Sequence[Any]], Any]:
    """`results` holds a value or a size for each of the graph's outputs, and constants between."""
    kinds = [type(result) if isinstance(result, Value | Expr) else None for result in results]
    constants = [None if kind else it for it, kind in zip(results, kinds, strict=True)]

    def assemble(outputs: Sequence[Any]) -> Any:
        computed = iter(outputs)
        return structure.unflatten(
            next(computed) if kind is Value else int(next(computed)) if kind else constant
            for kind, constant in zip(kinds, constants, strict=True)
        )

    return assemble
