"""Looks a module over before any of it is translated, so that a refusal is quick and complete."""

from collections.abc import Mapping
from dataclasses import dataclass

from jaxlib.mlir import ir

from tilecast.errors import UnsupportedError
from tilecast.frontends.stablehlo.origins import origin_of
from tilecast.frontends.stablehlo.translations.registry import (
    callee_of,
    computation_of,
    name_of,
    translation_of,
)
from tilecast.ir.graph import Origin
from tilecast.runtime.tcast.graphs import MOST_NODES

_DEEPEST_CALLS = 64  # of functions and regions together
_FIX = "leave this part out of the model, and compute it before or after the call"


@dataclass(frozen=True)
class _Extent:
    """Of all that an op holds or calls, once every call is inlined."""

    ops: int
    depth: int


def survey(functions: Mapping[str, ir.OpView], entry: ir.OpView) -> None:
    unsupported: dict[str, Origin] = {}
    measured: dict[str, _Extent] = {}

    def measure(operation: ir.OpView, caller: Origin, depth: int) -> _Extent:
        origin = origin_of(operation.location, caller)
        _check_depth(depth, origin)
        parts = []
        for region in operation.regions:
            if len(region.blocks) != 1:
                problem = f"{operation.name} does not have a body of one block"
                raise UnsupportedError(problem, at=origin)
            for inner in list(region.blocks[0].operations)[:-1]:
                extent = measure(inner.operation, caller, depth + 1)
                parts.append(_Extent(extent.ops + 1, extent.depth + 1))

        callee = callee_of(operation)
        if callee is None and operation.name != "func.func":
            if translation_of(name_of(operation)) is None:
                unsupported.setdefault(name_of(operation), origin)
            callee = computation_of(operation)
        if callee is not None:
            if callee not in functions:
                raise UnsupportedError(f"there is no function {callee!r} to call", at=origin)
            if callee not in measured:
                measured[callee] = measure(functions[callee], origin, depth)
            _check_depth(depth + measured[callee].depth, origin)
            parts.append(measured[callee])
        return _Extent(sum(part.ops for part in parts), max((it.depth for it in parts), default=0))

    if measure(entry, Origin(), 0).ops > MOST_NODES:
        raise UnsupportedError(f"the function has over {MOST_NODES:,} ops once calls are inlined")
    if unsupported:
        problem = f"cannot compile {', '.join(unsupported)}"
        raise UnsupportedError(problem, at=next(iter(unsupported.values())), fix=_FIX)


def _check_depth(depth: int, origin: Origin) -> None:
    if depth > _DEEPEST_CALLS:
        problem = f"calls and regions are recursive, or nested over {_DEEPEST_CALLS} deep"
        raise UnsupportedError(problem, at=origin)
