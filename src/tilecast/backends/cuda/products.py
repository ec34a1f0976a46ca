"""Turns matrix products into as few calls to cuBLAS as will do.

A call takes in the bias and the activation after its product, and products of one operand with
several weights, such as query, key and value, become one.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tilecast.backends.cuda.narrowing import narrowed, operand_type
from tilecast.backends.cuda.ops import CublasProduct, FusedProduct
from tilecast.inspection.compilation import compiler_pass
from tilecast.ir import ops
from tilecast.ir.dtypes import BF16, FLOATS, DType
from tilecast.ir.graph import Graph, Node, Value, readers_in, rebuild
from tilecast.ir.sizes import at_most, evaluate
from tilecast.passes.pattern import scalar_of
from tilecast.passes.static import is_static
from tilecast.runtime.options import Options

_WIDEST_MERGED = 16384  # columns; wider gains nothing, and all of the result is held at once
_DEEPEST_FUSED = 512  # up to here, a residual takes longer to add than the sums take
_ROW_BYTES = 16  # cuBLAS's fast kernels need rows to start at multiples of this


@dataclass(frozen=True)
class _Layer:
    """A product with a matrix of weights, and the steps after it that cuBLAS can do."""

    product: Node
    dtype: DType
    last: Node
    bias: Value | None = None
    activation: str = ""

    @property
    def columns(self) -> int:
        return evaluate(self.product.result.shape[-1], {})


@compiler_pass
def lower_products(graph: Graph, options: Options) -> Graph:
    readers = readers_in(graph)
    products = [it for it in graph.nodes if isinstance(it.op, ops.MatMul)]
    products = [it for it in products if not is_static(it.result)]
    types = {it: operand_type(it.result, options, *it.operands[1].shape[-2:]) for it in products}
    layers = [_layer(it, types[it], readers) for it in products if _has_weights(it)]
    # A kernel has one product: of two that are added, cuBLAS does the first.
    adders = {_residual_after(it, readers): it.product for it in layers}
    fused = {product for step, product in adders.items() if step}
    groups = {it[0].product: it for it in _groups([it for it in layers if it.product not in fused])}
    finished: dict[Node, Value] = {}

    def lower(node: Node, operands: Sequence[Value]) -> list[Value] | None:
        if node in groups:
            lasts = (layer.last for layer in groups[node])
            finished.update(zip(lasts, _merged(groups[node], operands[0]), strict=True))
        elif node in fused:
            return [FusedProduct()(narrowed(operands[0], BF16), _turned(operands[1], BF16))]
        elif node in types and not _has_weights(node):
            return [_general(node.result, types[node], *operands)]
        return [finished[node]] if node in finished else None

    return rebuild(graph, lower)


def _has_weights(product: Node) -> bool:
    b = product.operands[1]
    return b.dtype in FLOATS and all(size == 1 for size in b.shape[:-2]) and is_static(b)


def _layer(product: Node, dtype: DType, readers: Mapping[Value, list[Node | None]]) -> _Layer:
    layer = _Layer(product, dtype, product)
    while not layer.activation and (step := _only_reader(layer.last.result, readers)):
        x = layer.last.result
        other = step.operands[-1] if step.operands[0] is x else step.operands[0]
        if isinstance(step.op, ops.Reshape) and step.result.shape[-1:] == x.shape[-1:]:
            layer = replace(layer, last=step)
        elif step.result.type != x.type:
            break
        elif step.op.name == "add" and layer.bias is None and _is_bias(other, x):
            layer = replace(layer, last=step, bias=ops.reshape(other, x.shape[-1:]))
        elif dtype != x.dtype and (activation := _activation(step, other)):
            layer = replace(layer, last=step, activation=activation)
        else:
            break
    return layer


def _only_reader(value: Value, readers: Mapping[Value, list[Node | None]]) -> Node | None:
    step, *others = readers[value]
    return None if others or step is None or len(step.results) > 1 else step


def _is_bias(other: Value, x: Value) -> bool:
    is_a_row = other.shape[-1:] == x.shape[-1:] == (other.type.elements,)
    return is_a_row and is_static(other)


def _activation(step: Node, other: Value) -> str:
    """cuBLAS's GELU is the one by tanh, within 5e-4 of the other: only 16 bits may use it."""
    if step.op.name == "maximum" and scalar_of(other) == 0:
        return "relu"
    return "gelu" if step.op.name in ("gelu", "gelu_tanh") else ""


def _residual_after(layer: _Layer, readers: Mapping[Value, list[Node | None]]) -> Node | None:
    """A sum that is best done in the product's kernel, as in a ResNet: no norm could take it."""
    x, step = layer.last.result, _only_reader(layer.last.result, readers)
    if step is None or step.op.name != "add" or layer.activation or layer.dtype == x.dtype:
        return None
    if any(it and isinstance(it.op, ops.RowOp) for it in readers[step.result]):
        return None
    is_shallow = at_most(layer.product.operands[0].shape[-1], _DEEPEST_FUSED)
    is_plain = layer.product.result.rank == layer.product.operands[0].rank
    is_whole = all(operand.shape == x.shape for operand in step.operands)
    return step if is_shallow and is_plain and is_whole else None


def _groups(layers: Sequence[_Layer]) -> Iterator[list[_Layer]]:
    alike: dict[object, list[list[_Layer]]] = defaultdict(lambda: [[]])
    for layer in layers:
        groups = alike[layer.product.operands[0], layer.dtype, layer.activation]
        if groups[-1] and sum(it.columns for it in (*groups[-1], layer)) > _WIDEST_MERGED:
            groups.append([])
        groups[-1].append(layer)
    return (group for groups in alike.values() for group in groups)


def _merged(layers: Sequence[_Layer], a: Value) -> Iterator[Value]:
    """Each layer's result, out of one product."""
    dtype, activation = layers[0].dtype, layers[0].activation
    # A result that is widened anyway can lose its spare columns at no cost.
    multiple = 1 if dtype == a.dtype and len(layers) == 1 else _ROW_BYTES // dtype.itemsize
    spares = [-it.columns % multiple for it in layers]

    def joined(parts: Sequence[Value]) -> Value:
        padded = (ops.pad(it, 0, 0, spare) for it, spare in zip(parts, spares, strict=True))
        return ops.concat([*padded], 0)

    weights = [joined([_turned(it.product.operands[1], dtype) for it in layers])]
    if activation or any(it.bias for it in layers):
        biases = [it.bias or ops.broadcast(ops.constant(0, a.dtype), [it.columns]) for it in layers]
        # The concat makes even a bias of zeros a weight, which a kernel would fill at each call.
        weights.append(ops.Concat(0)(ops.cast(joined(biases), dtype)))
    product, start = CublasProduct(True, activation)(narrowed(a, dtype), *weights), 0
    for layer, spare in zip(layers, spares, strict=True):
        columns = ops.narrow(product, -1, start, layer.columns)
        yield ops.cast(ops.reshape(columns, layer.last.result.shape), a.dtype)
        start += layer.columns + spare


def _turned(weights: Value, dtype: DType) -> Value:
    """As [columns, depth], which is how a linear layer has them and tensor cores like them."""
    return ops.cast(ops.swap_axes(ops.reshape(weights, weights.shape[-2:]), 0, 1), dtype)


def _general(result: Value, dtype: DType, a: Value, b: Value) -> Value:
    if dtype not in FLOATS:
        return ops.matmul.decompose(a, b)
    a, b = narrowed(a, dtype), narrowed(b, dtype)
    transposed = isinstance(b.op, ops.Transpose) and b.op.order[-2] == b.rank - 1
    b = ops.swap_axes(b, -1, -2) if transposed else b
    if all(size == 1 for size in b.shape[:-2]):
        b = ops.reshape(b, b.shape[-2:])
    else:
        a, b = (ops.broadcast(it, result.shape[:-2] + it.shape[-2:]) for it in (a, b))
    return ops.cast(ops.reshape(CublasProduct(transposed)(a, b), result.shape), result.dtype)
