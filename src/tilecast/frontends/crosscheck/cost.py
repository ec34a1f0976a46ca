"""A rough estimate of how long NumPy takes over a graph, to keep trial runs short."""

from collections import defaultdict
from collections.abc import Mapping

from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node
from tilecast.ir.sizes import Size, Symbol, evaluate, product

# In nanoseconds.
_NODE = 30_000
_ELEMENT = 2
_PYTHON_ELEMENT = 100  # NumPy has no erf
_COMPARED_ELEMENT = 30
_PRODUCT = 0.04
_TURNS = 16  # of a loop, whose real number is not known


class Cost:
    def __init__(self, graph: Graph) -> None:
        self._terms, self._found = _terms(graph), graph.found_sizes
        for value in (*graph.inputs, *graph.outputs):
            self._terms[value.type.elements] += _COMPARED_ELEMENT

    def seconds(self, sizes: Mapping[Symbol, int]) -> float:
        # A size from data is taken to be as large as a few of the others.
        sizes = {**sizes, **dict.fromkeys(self._found, sum(sizes.values()) + 1)}
        return sum(evaluate(size, sizes) * count for size, count in self._terms.items()) / 1e9


def _terms(graph: Graph) -> dict[Size, float]:
    """Nanoseconds for each unit of each size. Layers repeat, so there are few."""
    terms: dict[Size, float] = defaultdict(float)
    for node in graph.nodes:
        if isinstance(node.op, ops.Slot | ops.View):
            continue
        work = [(node.results[0].type.elements, _ELEMENT), _work(node)]
        if isinstance(node.op, ops.Control):
            inner = (term for region in node.op.regions for term in _terms(region).items())
            work = [(size, _TURNS * rate) for size, rate in inner]
        for size, rate in work:
            terms[size] += rate
    return terms


def _work(node: Node) -> tuple[Size, float]:
    """Beyond writing its result."""
    op, operands, elements = node.op, node.operands, node.results[0].type.elements
    match op:
        case ops.MatMul() | ops.IndexedMatMul():
            return elements * operands[0].shape[-1], _PRODUCT
        case ops.Convolution(groups=groups):
            rate = _PRODUCT if groups == 1 else _ELEMENT
            return elements * product(operands[1].shape[:-1]), rate
        case ops.Attention():
            return product(operands[0].shape[:3]) * operands[1].shape[1], 10 * _ELEMENT
        case ops.Sort(axis=axis):
            compared = operands[0].shape[axis] + 200  # every pair in NumPy, then a sort in Python
            return operands[0].type.elements * compared, 5 * _ELEMENT
        case ops.Fold(body=body, over=over):
            return product(operands[0].shape[axis] for axis in over), _NODE * len(body.nodes)
        case ops.Scatter():
            return product(ops.broadcast_shapes(*(it.shape for it in operands[2:]))), _NODE
        case ops.LinearRecurrence():
            return operands[1].type.elements * operands[0].shape[3], 4 * _ELEMENT
        case ops.Reduce():
            return operands[0].type.elements, _ELEMENT
    is_in_python = "erf" in op.name or "gelu" in op.name
    return elements, _PYTHON_ELEMENT if is_in_python else 0
