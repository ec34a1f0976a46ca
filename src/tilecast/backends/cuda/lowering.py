"""From optimised IR to steps that are each one call to a library or one Triton kernel."""

from collections.abc import Iterator

from tilecast.backends.cuda.convolutions import cudnn_convolutions, plainer_convolutions
from tilecast.backends.cuda.narrowing import narrowed, operand_type, source_of, widen_last
from tilecast.backends.cuda.ops import (
    CudnnConvolution,
    FlashAttention,
    FusedProduct,
    LibraryOp,
    MergeSort,
)
from tilecast.backends.cuda.products import lower_products
from tilecast.inspection.compilation import stage
from tilecast.ir import ops
from tilecast.ir.dtypes import F64
from tilecast.ir.graph import Composite, Graph, Node, Op, Value, readers_in
from tilecast.ir.ops.host import Unfused
from tilecast.ir.storage import body_of, unshaped
from tilecast.passes.lowering.absorption import absorb
from tilecast.passes.lowering.fusion import CHEAP, Access, anchor_of, fuse
from tilecast.passes.lowering.jumps import flatten_control
from tilecast.passes.lowering.paging import spell_out_paging
from tilecast.passes.lowering.recipes import extract_recipes
from tilecast.passes.lowering.writes import protect_tables
from tilecast.passes.pipeline import TIDY
from tilecast.passes.rewrite import Rule, rewrite, rule
from tilecast.passes.static import is_static
from tilecast.runtime.options import Options

_LARGEST_HEAD = 256  # a tile of queries holds its whole result in registers
_MOST_PARTS = 32  # of a concatenation in one kernel, whose time to compile grows steeply with them
_WITHOUT_EPILOGUE = LibraryOp | MergeSort | Unfused | ops.TruePositions | ops.Put


@stage("lower")
def lower(graph: Graph, options: Options) -> tuple[Graph, dict[str, Graph]]:
    """The graph as steps, and the recipes of the weights that they read."""
    plainer = _spell_out, _attend_by_products, _sort_by_merging, _join_in_groups
    graph = rewrite(graph, (*TIDY, *plainer_convolutions(options), *plainer), "make_plainer")
    graph = lower_products(graph, options)
    rules = *TIDY, cudnn_convolutions(options), _flash_attention(options)
    graph = rewrite(graph, rules, "lower_convolutions_and_attention")
    graph = spell_out_paging(graph)
    graph = rewrite(graph, [widen_last], "widen_last")  # alone, since some shared rules undo it
    graph, recipes = extract_recipes(graph)
    fused = fuse(graph, _access, apart={*_stored_apart(graph)}, again={*_recomputed(graph)})
    steps = protect_tables(absorb(fused, _can_absorb))
    return flatten_control(steps, recipes, lambda it: lower(it, options))


@rule(ops.IndexedMatMul, ops.LinearRecurrence)
def _spell_out(value: Value, op: Composite, *operands: Value) -> Value:
    return op.decompose(*operands)


@rule(ops.Attention)
def _attend_by_products(value: Value, op: ops.Attention, *operands: Value) -> Value | None:
    sizes = operands[0].shape[3], value.shape[3]
    fits = all(isinstance(size, int) and size <= _LARGEST_HEAD for size in sizes)
    is_plain = not op.cap and not op.has_sink
    suits_kernel = fits and is_plain and value.dtype != F64 and not is_static(value)
    return None if suits_kernel else op.decompose(*operands)


@rule(ops.Sort)
def _sort_by_merging(value: Value, op: ops.Sort, *operands: Value) -> Value | None:
    if isinstance(op, MergeSort):
        return None
    lines = [ops.moved(x, op.axis, -1) for x in operands]
    halves = MergeSort(op.precedes, value.rank - 1, op.count)(*lines)
    order = ops.reshape(ops.narrow(halves, 0, 0, 1), lines[0].shape)
    return ops.moved(ops.narrow(order, -1, 0, op.count), -1, op.axis)


@rule(ops.Concat)
def _join_in_groups(value: Value, op: ops.Concat, *parts: Value) -> Value | None:
    if len(parts) <= _MOST_PARTS:
        return None
    return op(*(op(*parts[at : at + _MOST_PARTS]) for at in range(0, len(parts), _MOST_PARTS)))


def _flash_attention(options: Options) -> Rule:
    @rule(ops.Attention)
    def attend(value: Value, op: ops.Attention, *operands: Value) -> Value:
        *tensors, bias, keep = operands
        dtype = operand_type(value, options)
        # What is in memory anyway is rounded as it is read, and not as a copy of the whole.
        tensors = [
            it if isinstance(source_of(it).op, ops.Input | ops.Put) else narrowed(it, dtype)
            for it in tensors
        ]
        return ops.cast(FlashAttention(op, dtype)(*tensors, bias, keep), value.dtype)

    return attend


def _stored_apart(graph: Graph) -> Iterator[Value]:
    for node in graph.nodes:
        is_full_group = isinstance(node.op, ops.Concat) and len(node.operands) == _MOST_PARTS
        if is_full_group or isinstance(node.op, LibraryOp | MergeSort | ops.TruePositions):
            yield node.result
        elif isinstance(node.op, FlashAttention):
            # Keys and values are read again for each tile of queries: only moving them is free.
            yield from map(source_of, node.operands[1:3])


def _recomputed(graph: Graph) -> Iterator[Value]:
    """A bias and a ReLU after cuDNN cost less in the next kernel than in one of their own."""
    readers = readers_in(graph)
    for node in (it for it in graph.nodes if isinstance(it.op, FusedProduct | ops.Windows)):
        value, chain = node.operands[0], []
        while value.op.name in CHEAP or isinstance(value.op, ops.Concat | ops.Reshape):
            large = [operand for operand in value.operands if not _is_fixed(operand)]
            if len(large) != 1 or len(readers[value]) != 1:
                break
            chain.append(value)
            (value,) = large
        if isinstance(value.op, CudnnConvolution):
            yield from chain


def _is_fixed(x: Value) -> bool:
    return isinstance(source_of(x).op, ops.Weight | ops.Constant)


def _access(op: Op, position: int) -> Access:
    if isinstance(op, FusedProduct) and position == 0:
        return Access.OFTEN
    if isinstance(op, LibraryOp | FusedProduct | MergeSort):
        return Access.MEMORY
    return Access.OFTEN if isinstance(op, FlashAttention) and position > 2 else Access.ONCE


def _can_absorb(producer: Node, step: Node) -> bool:
    """The 16-bit copy of a residual, or the norm of a residual that only had to be added up."""
    body, earlier = body_of(step), anchor_of(body_of(producer))
    if (anchor := anchor_of(body)) is not None:
        if earlier is not None or not isinstance(anchor.op, ops.RowOp):
            return False
        source = unshaped(anchor.operands[0])
        return source in body.inputs and source.type.elements == producer.result.type.elements
    (result,) = body.outputs
    is_cast = isinstance(result.op, ops.Cast) and unshaped(result.operands[0]) in body.inputs
    return is_cast and not (earlier and isinstance(earlier.op, _WITHOUT_EPILOGUE))
