"""From optimised IR to steps that are each one call to a library or one Triton kernel."""

from collections.abc import Iterator
from dataclasses import replace

from tilecast.backends.cuda.narrowing import narrowed, operand_type, source_of, widen_last
from tilecast.backends.cuda.ops import (
    CudnnConvolution,
    DistinctPut,
    FlashAttention,
    FusedProduct,
    LibraryOp,
)
from tilecast.backends.cuda.products import lower_products
from tilecast.ir import ops
from tilecast.ir.dtypes import F64, FLOATS, I32, I64
from tilecast.ir.graph import Graph, Node, Op, Value
from tilecast.ir.ops.host import Unfused
from tilecast.ir.ops.scalars import lifted
from tilecast.ir.ops.windows import pad_image
from tilecast.ir.sizes import product
from tilecast.ir.storage import body_of, unshaped
from tilecast.passes.lowering.absorption import absorb
from tilecast.passes.lowering.fusion import Access, anchor_of, fuse
from tilecast.passes.lowering.histories import write_histories
from tilecast.passes.lowering.jumps import flatten_control
from tilecast.passes.lowering.recipes import extract_recipes
from tilecast.passes.pipeline import TIDY
from tilecast.passes.rewrite import Rule, rewrite, rule
from tilecast.passes.static import is_static
from tilecast.runtime.options import Options

_LARGEST_HEAD = 256  # a tile of queries holds its whole result in registers
_MOST_PARTS = 32  # of a concatenation in one kernel, whose time to compile grows steeply with them
_FOR_CUDNN = FLOATS - {F64}  # torch itself never gives it float64 that is channels-last
_WITHOUT_EPILOGUE = LibraryOp | Unfused | ops.TruePositions | ops.Put


def lower(graph: Graph, options: Options) -> tuple[Graph, dict[str, Graph]]:
    """The graph as steps, and the recipes of the weights that they read."""
    plainer = _convolve_simply, _attend_by_products, _sort_by_counting, _join_in_groups
    graph = rewrite(graph, (*TIDY, *plainer))
    graph = lower_products(graph, options)
    graph = write_histories(rewrite(graph, (*TIDY, *_kernel_rules(options))))
    graph = rewrite(graph, [widen_last])  # alone, since some of the shared rules undo it
    graph, recipes = extract_recipes(graph)
    fused = fuse(graph, _access, apart={*_stored_apart(graph)})
    return flatten_control(absorb(fused, _can_absorb), recipes, lambda it: lower(it, options))


@rule(ops.Convolution)
def _convolve_simply(value: Value, op: ops.Convolution, x: Value, filters: Value) -> Value | None:
    """What is left for cuDNN is in the form that it takes."""
    is_depthwise = filters.shape[-2] == 1 and op.groups > 1
    if all(size == 1 for size in (*filters.shape[:-2], *op.strides, op.groups)):
        return ops.matmul(pad_image(x, op.padding), ops.reshape(filters, filters.shape[-2:]))
    if is_depthwise or value.dtype not in _FOR_CUDNN or len(op.strides) > 3 or is_static(value):
        return op.decompose(x, filters)
    if not all(isinstance(before, int) and before == after for before, after in op.padding):
        return replace(op, padding=((0, 0),) * len(op.padding))(pad_image(x, op.padding), filters)
    if len(op.strides) > 1:
        return None
    flat = ops.Convolution((1, *op.strides), (1, *op.dilations), ((0, 0), *op.padding), op.groups)
    image = ops.reshape(x, (x.shape[0], 1, *x.shape[1:]))
    return ops.reshape(flat(image, ops.with_rank(filters, 4)), value.shape)


@rule(ops.Attention)
def _attend_by_products(value: Value, op: ops.Attention, *operands: Value) -> Value | None:
    sizes = operands[0].shape[3], value.shape[3]
    fits = all(isinstance(size, int) and size <= _LARGEST_HEAD for size in sizes)
    suits_kernel = fits and value.dtype != F64 and not is_static(value)
    return None if suits_kernel else op.decompose(*operands)


@rule(ops.Sort)
def _sort_by_counting(value: Value, op: ops.Sort, *operands: Value) -> Value:
    """Each element counts those that go before it: quadratic, but all in parallel."""
    lines = [ops.moved(x, op.axis, -1) for x in operands]
    *outer, length = shape = lines[0].shape
    pairs = [[ops.reshape(x, (*outer, *it)) for it in ((1, length), (length, 1))] for x in lines]
    (ahead,) = lifted(op.precedes, *(it for pair in pairs for it in pair))
    (behind,) = lifted(op.precedes, *(it for pair in pairs for it in pair[::-1]))
    goes_before = ahead | (~behind & (ops.arange(length) < ops.arange(length, 0, 2)))
    counts = ops.reduce("add", ops.broadcast(ops.cast(goes_before, I32), (*shape, length)), [-1])
    *line, own = (ops.arange(size, axis, len(shape)) for axis, size in enumerate(shape))
    zeros = ops.broadcast(ops.constant(0, I64), (*outer, op.count))
    order = DistinctPut()(zeros, own, *line, ops.cast(ops.reshape(counts, shape), I64))
    return ops.moved(order, -1, op.axis)


@rule(ops.Concat)
def _join_in_groups(value: Value, op: ops.Concat, *parts: Value) -> Value | None:
    if len(parts) <= _MOST_PARTS:
        return None
    return op(*(op(*parts[at : at + _MOST_PARTS]) for at in range(0, len(parts), _MOST_PARTS)))


def _kernel_rules(options: Options) -> tuple[Rule, ...]:
    @rule(ops.Convolution)
    def convolve(value: Value, op: ops.Convolution, x: Value, filters: Value) -> Value:
        dtype = operand_type(value, options, product(filters.shape[:-1]), filters.shape[-1])
        turned = ops.transpose(filters, (filters.rank - 1, *range(filters.rank - 1)))
        result = CudnnConvolution(op)(narrowed(x, dtype), ops.cast(turned, dtype))
        return ops.cast(result, value.dtype)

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

    return convolve, attend


def _stored_apart(graph: Graph) -> Iterator[Value]:
    for node in graph.nodes:
        is_full_group = isinstance(node.op, ops.Concat) and len(node.operands) == _MOST_PARTS
        if is_full_group or isinstance(node.op, LibraryOp | ops.TruePositions):
            yield node.result
        elif isinstance(node.op, FlashAttention):
            # Keys and values are read again for each tile of queries: only moving them is free.
            yield from map(source_of, node.operands[1:3])


def _access(op: Op, position: int) -> Access:
    if isinstance(op, LibraryOp | FusedProduct):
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
