"""The table of translations.

A translation takes the op, then its operands, and gives a value or a list of them. The importer
rounds those to the declared types. Shapes follow from the operands, since declared ones may be
dynamic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

from tilecast.errors import UnsupportedError
from tilecast.frontends.stablehlo.attributes import part_dtype, plain, shape_of
from tilecast.frontends.stablehlo.constants import Constants
from tilecast.frontends.stablehlo.shapes import ShapeSolver
from tilecast.frontends.stablehlo.values import flat_dtypes
from tilecast.frontends.translations import F, Translation, Translations
from tilecast.ir import ops
from tilecast.ir.dtypes import DType
from tilecast.ir.graph import Graph, TensorType, Value
from tilecast.ir.ops.scalars import is_scalar_function
from tilecast.ir.ops.sources import parameters
from tilecast.ir.ops.views import viewed

_TRANSLATIONS = Translations()
_NESTED_ATTRIBUTES = "composite_attributes", "mhlo.attributes", "mhlo.backend_config"


def translates(*names: str) -> Callable[[F], F]:
    """A name with no dialect is StableHLO's, and one that starts with @ is a custom call's."""
    full = (name if "." in name or "@" in name else f"stablehlo.{name}" for name in names)
    return _TRANSLATIONS.translates(*full)


def translation_of(name: str) -> Translation | None:
    return _TRANSLATIONS.get(name)


def name_of(operation: Any) -> str:
    """A composite or a custom call goes by the name of what it stands for."""
    if operation.name == "stablehlo.custom_call":
        return f"@{operation.attributes['call_target_name'].value}"
    if operation.name == "stablehlo.composite":
        return operation.attributes["name"].value
    return operation.name


def callee_of(operation: Any) -> str | None:
    """The function to inline: a call's, or a composite's unless that only wraps a known op."""
    if operation.name == "func.call":
        return operation.attributes["callee"].value
    if operation.name != "stablehlo.composite":
        return None
    is_known = name_of(operation).startswith("chlo.") and name_of(operation) in _TRANSLATIONS
    return None if is_known else operation.attributes["decomposition"].value


def computation_of(operation: Any) -> str | None:
    """The function that a custom call names in the place of a region."""
    if "called_computations" not in operation.attributes:
        return None
    return next(iter(plain(operation.attributes["called_computations"])), None)


class Importer(Protocol):
    """What a translation may ask of the walk over the module."""

    functions: dict[str, Any]
    constants: Constants
    shapes: ShapeSolver

    def run(self, block: Any, arguments: Sequence[Any]) -> list[Any]: ...

    def run_flat(self, block: Any, tensors: Sequence[Value]) -> list[Value]: ...


class MlirOp:
    """One op of the module, as its translation sees it."""

    def __init__(self, mlir: Any, importer: Importer) -> None:
        self.mlir, self.importer, self.name = mlir, importer, name_of(mlir)
        self.shapes = importer.shapes

    def __getitem__(self, name: str) -> Any:
        if name not in self._attributes:
            raise UnsupportedError(f"{self.name} lacks the attribute {name}")
        return self._attributes[name]

    def get(self, name: str, default: Any) -> Any:
        return self._attributes.get(name, default)

    @property
    def dtype(self) -> DType:
        return part_dtype(self.mlir.results[0].type)

    @property
    def shape(self) -> Any:
        """Of the result, for the ops that StableHLO allows only with a static one."""
        if None in (shape := shape_of(self.mlir.results[0].type)):
            raise UnsupportedError(f"{self.name} does not say what its dynamic sizes are")
        return shape

    def alike(self, *operands: Value) -> list[Value]:
        """Operands that must have one shape, unless they are scalars, with it spelled one way."""
        shape = max((operand.shape for operand in operands), key=len)
        return [self.shapes.conformed(it, shape) if it.rank else it for it in operands]

    def scalar_function(self) -> Graph:
        """The op's region, or the function that a custom call names in its place."""
        called = computation_of(self.mlir)
        holder = self.importer.functions[called] if called else self.mlir
        if not holder.regions:
            raise UnsupportedError(f"{self.name} has no body")
        block = holder.regions[0].blocks[0]
        dtypes = flat_dtypes(argument.type for argument in block.arguments)
        inputs = parameters([TensorType(dtype, ()) for dtype in dtypes])
        function = Graph(inputs, tuple(self.importer.run_flat(block, inputs)))
        if not is_scalar_function(function):
            problem = f"the body of {self.name} is more than arithmetic on its own arguments"
            raise UnsupportedError(problem)
        return function

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        own = {name: plain(self.mlir.attributes[name]) for name in self.mlir.attributes}
        for name in _NESTED_ATTRIBUTES:
            own |= own.get(name, {})
        return own


def scalar_in(x: Value) -> Any:
    """The number that every element is, or None if that is not plain to see."""
    x = viewed(x)
    return x.op.value if isinstance(x.op, ops.Constant) else None
