"""Looks a model over before any of it is translated, so that a refusal is quick and complete."""

from dataclasses import dataclass

import onnx

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.functions import (
    FunctionName,
    callee_of,
    functions_of,
    has_body,
    name_of,
    schema_of,
)
from tilecast.frontends.onnx.ordering import Body, schedule_of, subgraphs_of
from tilecast.frontends.onnx.origins import origin_of
from tilecast.frontends.onnx.reading import opsets_of
from tilecast.frontends.onnx.translations import translation_of
from tilecast.ir.graph import Origin
from tilecast.runtime.tcast.graphs import MOST_NODES

DEEPEST_CALLS = 24  # of functions and subgraphs together
_FIX = "leave this part out of the model, and compute it before or after the call"


@dataclass(frozen=True)
class _Extent:
    """Of all that a graph holds or calls, once every call is inlined."""

    nodes: int
    depth: int


def survey(model: onnx.ModelProto) -> None:
    functions = functions_of(model)
    unsupported: dict[str, Origin] = {}
    measured: dict[FunctionName, _Extent] = {}

    def measure(body: Body, opset: int, depth: int) -> _Extent:
        _check_depth(depth)
        nodes, parts = schedule_of(body).nodes, []
        for node in nodes:
            parts += [measure(graph, opset, depth + 1) for graph in subgraphs_of(node)]
            name, callee = name_of(node), callee_of(node)
            if translation_of(name):
                continue
            if callee in functions:
                if callee not in measured:
                    own = opsets_of(functions[callee].opset_import).get("", opset)
                    measured[callee] = measure(functions[callee], own, depth + 1)
                _check_depth(depth + measured[callee].depth)
                parts.append(measured[callee])
            elif not has_body(schema_of(name, opset)):
                unsupported.setdefault(name, origin_of(node, Origin()))
        deepest = max((part.depth for part in parts), default=0)
        return _Extent(len(nodes) + sum(part.nodes for part in parts), deepest + 1)

    if measure(model.graph, opsets_of(model.opset_import).get("", 1), 0).nodes > MOST_NODES:
        raise UnsupportedError(f"the model has over {MOST_NODES:,} nodes once calls are inlined")
    if unsupported:
        problem = f"cannot compile {', '.join(unsupported)}"
        raise UnsupportedError(problem, at=next(iter(unsupported.values())), fix=_FIX)


def _check_depth(depth: int) -> None:
    if depth > DEEPEST_CALLS:
        problem = f"functions and subgraphs are recursive, or nested over {DEEPEST_CALLS} deep"
        raise UnsupportedError(problem)
