"""Looks a module over before any of it is translated, so that a refusal is quick and complete."""

from collections.abc import Mapping
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.stablehlo.origins import origin_of
from tilecast.frontends.stablehlo.translations.registry import callee_of, name_of, translation_of
from tilecast.ir.graph import Origin
from tilecast.runtime.tcast.graphs import MOST_NODES

DEEPEST_CALLS = 64  # of functions and regions together
_FIX = "leave this part out of the model, and compute it before or after the call"


def survey(functions: Mapping[str, Any], entry: Any) -> None:
    unsupported: dict[str, Origin] = {}
    inlined_counts: dict[str, int] = {}

    def count(operation: Any, caller: Origin, depth: int) -> int:
        """Of the ops in its regions, once every call is inlined."""
        origin = origin_of(operation.location, caller)
        if depth > DEEPEST_CALLS:
            problem = f"calls and regions are recursive, or nested over {DEEPEST_CALLS} deep"
            raise UnsupportedError(problem, at=origin)
        total = 0
        for region in operation.regions:
            if len(region.blocks) != 1:
                problem = f"{operation.name} does not have a body of one block"
                raise UnsupportedError(problem, at=origin)
            for inner in list(region.blocks[0].operations)[:-1]:
                total += 1 + count(inner.operation, caller, depth + 1)
        if (callee := callee_of(operation)) is not None:
            if callee not in inlined_counts:
                inlined_counts[callee] = count(functions[callee], origin, depth)
            return total + inlined_counts[callee]
        if operation.name != "func.func" and translation_of(name_of(operation)) is None:
            unsupported.setdefault(name_of(operation), origin)
        return total

    if count(entry, Origin(), 0) > MOST_NODES:
        raise UnsupportedError(f"the function has over {MOST_NODES:,} ops once calls are inlined")
    if unsupported:
        problem = f"cannot compile {', '.join(unsupported)}"
        raise UnsupportedError(problem, at=next(iter(unsupported.values())), fix=_FIX)
