"""Groups nodes into kernels.

A kernel stores one value and computes what that needs on the fly. It has at most one anchor: an
op, such as a product or a norm, whose shape dictates the loops. Ops before the anchor are computed
as it reads them, and ops after it on each element that it produces. The pass only decides which
values are stored; a reshape of a stored value stays outside the kernels, as another name for it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TypeAlias

from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Composite, Graph, Node, Op, Pointwise, Value, originating_from
from tilecast.ir.ops.host import Unfused
from tilecast.ir.ops.sources import parameters
from tilecast.ir.storage import unshaped
from tilecast.passes.rewrite import Rule, rewrite, rule

_LONGEST_CHAIN = 40  # bounds the size of a kernel, and the recursion that generates it
_FREE_STEPS = 16  # the most that is recomputed to avoid storing a mask or the like
CHEAP = {"add", "subtract", "multiply", "negate", "abs", "minimum", "maximum", "not", "and", "or"}
CHEAP |= {"xor", "equal", "not_equal", "less", "less_equal", "select", "cast"}


class Access(Enum):
    """How a back end's kernel for an anchor reads one operand."""

    ONCE = auto()  # each element about once, so computing it on the fly is no loss
    OFTEN = auto()
    MEMORY = auto()  # by address


AccessRule: TypeAlias = Callable[[Op, int], Access]


@dataclass(frozen=True)
class _Read:
    """One way in which the kernel that stores `root` reaches a value."""

    root: Value
    path: Hashable = None  # None: at the root's own row-major position
    repeats: bool = False


def is_anchor(op: Op) -> bool:
    inline = Pointwise | ops.View | ops.Concat | ops.Gather | ops.Constant | ops.Iota | ops.Slot
    return not isinstance(op, inline)


def anchor_of(body: Graph) -> Node | None:
    return next((node for node in body.nodes if is_anchor(node.op)), None)


def spelled_out(body: Graph, native: Set[Op] = frozenset()) -> Graph:
    """A kernel's body with activations and norms in the primitives that code is generated for.

    The back end has code of its own for the `native` ones, in float32.
    """
    return rewrite(body, [_decomposing(native), _spell_out_function])


def _decomposing(native: Set[Op]) -> Rule:
    @rule(ops.Activation, ops.RowOp)
    def _decompose(value: Value, op: Composite, x: Value) -> Value | None:
        return None if op in native and x.dtype == F32 else op.decompose(x)

    return _decompose


@rule(ops.Fold, ops.Scatter, ops.Sort)
def _spell_out_function(value: Value, op: Op, *operands: Value) -> Value | None:
    (function,) = op.regions
    has_composite = any(isinstance(node.op, Composite) for node in function.nodes)
    return op.with_regions(spelled_out)(*operands) if has_composite else None


@compiler_pass
def fuse(
    graph: Graph,
    access: AccessRule,
    apart: Set[Value] = frozenset(),
    again: Set[Value] = frozenset(),
) -> Graph:
    """A graph of only inputs, weights, reshapes and `Fused` nodes.

    The values in `apart` are stored as they are: what follows them is left to their readers.
    Those in `again` are computed at each read, however often that is.
    """
    graph = replace(graph, outputs=tuple(_owned(graph.outputs)))
    stored = _choose_stored(graph, access, apart, again)
    rebuilt: dict[Value, Value] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Slot):
            rebuilt[node.result] = node.result
        elif isinstance(node.op, Unfused):
            with originating_from(node.origin):
                results = ops.Fused(_alone(node)).apply(*(rebuilt[it] for it in node.operands))
            rebuilt.update(zip(node.results, results, strict=True))
        elif node.result in stored and isinstance(node.op, ops.Reshape):
            rebuilt[node.result] = node.with_operands([rebuilt[node.operands[0]]]).result
        elif node.result in stored:
            body, operands = _outline(node.result, stored)
            with originating_from((anchor_of(body) or node).origin):
                rebuilt[node.result] = ops.Fused(body)(*(rebuilt[operand] for operand in operands))
    return graph.mapped(rebuilt.__getitem__)


def _owned(outputs: Iterable[Value]) -> Iterator[Value]:
    """The caller owns each result, so none may be an input, a weight or another result."""
    taken: set[Value] = set()
    for output in outputs:
        source = unshaped(output)
        is_borrowed = source in taken or isinstance(source.op, ops.Slot)
        yield ops.elementwise("copy", output) if is_borrowed else output
        taken.add(source)


def _choose_stored(
    graph: Graph, access: AccessRule, apart: Set[Value], again: Set[Value]
) -> set[Value]:
    free, trailing = _free_values(graph) | again, _trailing_values(graph, apart)
    stored = {*graph.roots, *apart}
    anchored: set[Value] = set()
    reads: dict[Value, set[_Read]] = defaultdict(set)
    depth: dict[Value, int] = defaultdict(int)

    def can_inline(value: Value) -> bool:
        if isinstance(value.op, ops.Slot) or (value.operands and depth[value] > _LONGEST_CHAIN):
            return False
        if value in free:
            return True
        if isinstance(value.op, ops.View):  # reading across rows is slow, so do it only once
            is_across = isinstance(value.op, ops.Transpose) and value.op.order[-1] != value.rank - 1
            return not (is_across and any(read.repeats for read in reads[value]))
        read, *others = reads[value]
        if others or read.repeats:
            return False
        if isinstance(value.op, ops.Put):
            return False
        if isinstance(value.op, ops.Gather) and isinstance(value.operands[0].op, ops.Pages):
            return False  # read before the write, or else the whole pool would have to be copied
        if isinstance(value.op, ops.Check) and _writes_state(read.root):
            return False  # so that a bad call fails before it has written anything
        if is_anchor(value.op) or value in trailing:
            return read.path is None and read.root not in anchored
        return True

    for node in reversed(graph.nodes):
        if isinstance(node.op, Unfused):
            stored.update(node.operands, node.results)
            continue
        value = node.result
        if value in stored or isinstance(node.op, ops.Slot) or not can_inline(value):
            stored.add(value)
            reads[value], depth[value] = {_Read(value)}, 0
        if is_anchor(node.op):
            anchored.update(read.root for read in reads[value])
        is_alias = value in stored and isinstance(node.op, ops.Reshape)
        for position, operand in enumerate(node.operands):
            manner = access(node.op, position) if is_anchor(node.op) else Access.ONCE
            is_table = isinstance(node.op, ops.Put) and position == 0
            if is_alias or is_table or manner is Access.MEMORY:
                stored.add(operand)
            reads[operand] |= {_through(node, position, manner, read) for read in reads[value]}
            depth[operand] = max(depth[operand], depth[value] + 1)
    return stored


def _writes_state(value: Value) -> bool:
    table = value
    while isinstance(table.op, ops.Put | ops.Reshape):
        table = table.operands[0]
    return isinstance(value.op, ops.Put) and isinstance(table.op, ops.State)


def _through(node: Node, position: int, manner: Access, read: _Read) -> _Read:
    """How a kernel that reads the node's result reaches one of its operands."""
    if _keeps_position(node, node.operands[position]):
        return read
    if isinstance(node.op, ops.Gather):
        index = node.operands[position]
        repeats = position == 0 or index.type.elements != node.result.type.elements
    elif isinstance(node.op, ops.Windows):
        repeats = node.op.overlap
    else:
        repeats = manner is Access.OFTEN or isinstance(node.op, Pointwise | ops.Broadcast)
    return _Read(read.root, (read.path, node, position), read.repeats or repeats)


def _keeps_position(node: Node, operand: Value) -> bool:
    same_size = operand.type.elements == node.result.type.elements
    return same_size and isinstance(node.op, Pointwise | ops.Reshape)


def _free_values(graph: Graph) -> set[Value]:
    """Values that a few cheap steps make from positions and from smaller tensors."""
    steps: dict[Value, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Constant | ops.Iota | ops.Broadcast):
            steps[node.result] = sum(steps.get(operand, 0) for operand in node.operands)
        elif isinstance(node.op, ops.View) and node.operands[0] in steps:
            steps[node.result] = steps[node.operands[0]]
        elif node.op.name in CHEAP:
            full_size = (it for it in node.operands if _keeps_position(node, it))
            total = 1 + sum(steps.get(operand, 0) for operand in node.operands)
            if all(operand in steps for operand in full_size) and total <= _FREE_STEPS:
                steps[node.result] = total
    return set(steps)


def _trailing_values(graph: Graph, apart: Set[Value]) -> set[Value]:
    """Values that can be finished in an anchor's kernel, while its result is in registers."""
    readers: dict[Value, int] = defaultdict(int)
    for node in graph.nodes:
        for operand in set(node.operands):
            readers[operand] += 1
    trailing: set[Value] = set()
    for node in (it for it in graph.nodes if not isinstance(it.op, Unfused)):
        if node.result in apart:
            continue
        continues = (
            it in trailing and readers[it] == 1 for it in node.operands if _keeps_position(node, it)
        )
        if (is_anchor(node.op) and not isinstance(node.op, ops.Put)) or any(continues):
            trailing.add(node.result)
    return trailing


def _alone(node: Node) -> Graph:
    """The body of a step that is one node and no more."""
    inputs = parameters(operand.type for operand in node.operands)
    return Graph(inputs, node.with_operands(inputs).results)


def _outline(root: Value, stored: set[Value]) -> tuple[Graph, list[Value]]:
    """The body of the kernel that stores `root`, and the stored values that it reads."""
    copies: dict[Value, Value] = {}
    operands: dict[Value, Value] = {}

    def parameter(value: Value) -> Value:
        inner = ops.Input(f"in{len(operands)}", value.dtype, value.shape)()
        operands[inner] = value
        return inner

    def copy(value: Value) -> Value:
        if value in copies:
            return copies[value]
        if value in stored and value is not root:
            copies[value] = parameter(value)
        else:
            copies[value] = value.node.with_operands([*map(copy, value.operands)]).result
        return copies[value]

    if isinstance(root.op, ops.Put):  # the table has a parameter apart from any reads of it
        table, *rest = root.operands
        parts = [parameter(table), *map(copy, rest)]
        output = root.node.with_operands(parts).result
    else:
        output = copy(root)
    return Graph(tuple(operands), (output,)), list(operands.values())
