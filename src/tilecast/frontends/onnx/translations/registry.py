"""The table of translations.

A translation takes the op, then its operands, of which those left out are None. It gives a value,
or a list of them. An op of the standard that has none is replaced by its function body.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import onnx
from onnx import defs, helper

from tilecast.errors import ModelError, UnsupportedError
from tilecast.frontends.onnx.functions import body_of, has_body, name_of, schema_of
from tilecast.frontends.translations import Translation, Translations
from tilecast.ir.graph import Origin, Value, require

if TYPE_CHECKING:
    from tilecast.frontends.onnx.importer import OnnxImporter, Scope

_TRANSLATIONS = Translations()
translates = _TRANSLATIONS.translates  # an op outside the standard is named with its domain


def translation_of(name: str) -> Translation | None:
    return _TRANSLATIONS.get(name)


def padded(operands: Sequence[Value | None], count: int) -> list[Value | None]:
    """With None for the optional ones that are left off the end."""
    require(len(operands) <= count, "there are too many operands")
    return [*operands, *[None] * (count - len(operands))]


class OnnxOp:
    """One node, as its translation sees it. `op[name]` is an attribute, or its default."""

    def __init__(
        self,
        node: onnx.NodeProto,
        operands: list[Value | None],
        wanted: tuple[bool, ...],
        origin: Origin,
        scope: Scope,
        importer: OnnxImporter,
    ) -> None:
        self.node, self.operands, self.wanted, self.origin = node, operands, wanted, origin
        self.scope, self.importer, self.shapes = scope, importer, importer.shapes
        self.name, self.opset = name_of(node), scope.opset
        self._schema = schema_of(self.name, self.opset)
        own = {
            proto.name: scope.attributes.get(proto.ref_attr_name) if proto.ref_attr_name else proto
            for proto in node.attribute
        }
        self._given = {name: proto for name, proto in own.items() if proto is not None}
        self.protos = _defaults_of(self.name, self.opset) | self._given
        self._read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        if name not in self.protos:
            raise ModelError(f"{self.name} lacks the attribute {name}")
        return self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        if name not in self.protos:
            return default
        value = helper.get_attribute_value(self.protos[name])
        value = value.decode() if isinstance(value, bytes) else value
        if self._schema is None and default is not None and type(value) is not type(default):
            raise ModelError(f"the attribute {name} of {self.name} has the wrong type")
        return value

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that has one of a few values. The first is the default, if it lacks one."""
        if (value := self.get(name, allowed[0])) not in allowed:
            raise UnsupportedError(f"{self.name} with {name}={value!r} is not supported")
        return value

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]

    def axis(self, x: Value | int, axis: int | None = None) -> int:
        """An axis of a tensor or of a rank, from the front. By default it is the attribute."""
        rank, axis = x if isinstance(x, int) else x.rank, self["axis"] if axis is None else axis
        require(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
        return axis % rank

    def axes(self, x: Value | int, axes: Iterable[int]) -> list[int]:
        own = [self.axis(x, axis) for axis in axes]
        require(len({*own}) == len(own), f"the axes {own} are not distinct")
        return own

    def integers(self, operand: Value | None, name: str) -> list[int] | None:
        """Constants that newer opsets give as an operand, and older ones as an attribute."""
        return (
            self.shapes.fixed(operand, f"the {name} of {self.name}") if operand else self.get(name)
        )

    def refuse(self, **operands: Value | None) -> None:
        for name, operand in operands.items():
            if operand is not None:
                raise UnsupportedError(f"{self.name} with the operand {name} is not supported")

    def run(self, graph: str, *arguments: Value) -> list[Value]:
        """The results of the subgraph that is an attribute."""
        return self.importer.run_graph(self[graph], self.scope, *arguments)

    def translated_by(self, translation: Translation) -> Any:
        self._check()
        operands = [*self.operands]
        while operands and operands[-1] is None:
            operands.pop()
        results = translation(self, *operands)
        # With no schema to hold it to, an attribute that is not understood may change the result.
        if self._schema is None and (unread := sorted(self._given.keys() - self._read)):
            raise UnsupportedError(f"{self.name} with the attribute {unread[0]} is not supported")
        return results

    def by_definition(self) -> Sequence[Value]:
        """The results of the standard's function body."""
        if self._schema is None or not has_body(self._schema):
            raise UnsupportedError(f"cannot compile {self.name}")
        self._check()
        node = onnx.NodeProto(op_type=self.node.op_type, output=self.node.output)
        node.input.extend(f"in{at}" if own else "" for at, own in enumerate(self.operands))
        for name, proto in self._given.items():
            node.attribute.append(proto)
            node.attribute[-1].name = name
        return self.importer.call(body_of(self._schema, node, self.operands), self)

    def _check(self) -> None:
        if (schema := self._schema) is None:
            return
        if not schema.min_input <= len(self.operands) <= schema.max_input:
            raise ModelError(f"{self.name} does not take {len(self.operands)} operands")
        for slot, operand in zip(schema.inputs, self.operands, strict=False):
            if operand is None and slot.option != defs.OpSchema.FormalParameterOption.Optional:
                raise ModelError(f"{self.name} lacks its operand {slot.name}")
        types = _attribute_types_of(self.name, self.opset)
        for name, proto in self._given.items():
            if types.get(name) != proto.type:
                problem = "of that type" if name in types else f"in opset {self.opset}"
                raise ModelError(f"{self.name} has no attribute {name} {problem}")


@cache
def _defaults_of(name: str, opset: int) -> dict[str, onnx.AttributeProto]:
    attributes = schema.attributes if (schema := schema_of(name, opset)) else {}
    return {key: own.default_value for key, own in attributes.items() if own.default_value.type}


@cache
def _attribute_types_of(name: str, opset: int) -> dict[str, int]:
    attributes: Any = schema.attributes if (schema := schema_of(name, opset)) else {}
    return {key: own.type.value for key, own in attributes.items()}
