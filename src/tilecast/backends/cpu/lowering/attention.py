"""Attention on keys and values that are packed in panels, head by head.

A KV cache stays packed in its pages, so that only new tokens are ever moved.
"""

from dataclasses import dataclass, replace

from tilecast.backends.cpu.formats.float16 import FLOAT16
from tilecast.backends.cpu.formats.panels import pack, panel_width, unpack
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, DType, working_type
from tilecast.ir.graph import Composite, TensorType, Value
from tilecast.ir.ops.paging import PAGE_SLOTS, read_pages
from tilecast.ir.sizes import Shape, Size, ceildiv
from tilecast.passes.rewrite import Rule, rule
from tilecast.runtime.options import Options

# A 16-bit cache holds keys and values divided by this, so that only those over a million overflow.
_HEADROOM = 16


@dataclass(frozen=True)
class PackedAttention(Composite):
    """Float32 `Attention` on packed keys and values, which may have room beyond `length`.

    Keys are [batch, head, panel, size, width], with one in each column, and values are
    [batch, head, panel, key, width]. If a block table and spans follow the mask, axis 0 of both
    counts pages instead.
    """

    attention: ops.Attention
    length: Size
    value_size: Size

    def infer(self, *operands: TensorType) -> TensorType:
        query = operands[0]
        return TensorType(query.dtype, (*query.shape[:3], self.value_size))

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        return (operands[0].elements + result.elements) * self.length

    def decompose(self, *operands: Value) -> Value:
        query, keys, values, bias, keep, *paging = operands
        held = PAGE_SLOTS if paging else self.length
        key = ops.transpose(unpack(ops.widen(keys), held), (0, 3, 1, 2))
        value = ops.narrow(
            ops.swap_axes(unpack(ops.widen(values), self.value_size), 1, 2), 1, 0, held
        )
        if paging:
            key, value = (read_pages(pool, self.length, *paging) for pool in (key, value))
        return self.attention(query, key, value, bias, keep)


def attention_rule(target: Target, options: Options) -> Rule:
    def packed(matrix: Value) -> Value:
        return pack(ops.widen(matrix), panel_width(matrix.shape[-1], target))

    @rule(ops.Attention)
    def pack_attention(value: Value, op: ops.Attention, *operands: Value) -> Value:
        if working_type(value.dtype) != F32:
            return op.decompose(*operands)
        query, key, values, bias, keep = operands
        paging = key.operands[2:] if _share_a_table(key, values) else ()
        may_round = options.precision_of(value.node.origin.module) != "float32"
        is_half = bool(paging) and may_round and FLOAT16 in microkernels_of(target)
        if paging:
            width = panel_width(values.shape[3], target)
            matrices = (
                _paged_keys(key, target.columns, is_half),
                _paged_values(values, width, is_half),
            )
        else:
            matrices = packed(ops.transpose(key, (0, 2, 3, 1))), packed(ops.swap_axes(values, 1, 2))
        op = replace(op, scale=op.scale * _HEADROOM) if is_half else op
        attention = PackedAttention(op, key.shape[1], values.shape[3])
        result = attention(ops.widen(query), *matrices, ops.widen(bias), keep, *paging)
        return ops.cast(result * _HEADROOM if is_half else result, value.dtype)

    return pack_attention


def _share_a_table(key: Value, values: Value) -> bool:
    are_paged = all(
        isinstance(x.op, ops.PagedAppend) and isinstance(x.operands[0].op, ops.Pages)
        for x in (key, values)
    )
    return are_paged and key.dtype == F32 and key.operands[2:] == values.operands[2:]


def _paged_keys(keys: Value, width: int, is_half: bool) -> Value:
    assert PAGE_SLOTS % width == 0, "a page must hold whole panels"
    pool, rows = keys.operands[0], _stored(keys.operands[1], is_half)
    pages, _, heads, size = pool.shape
    packed = _relaid(pool, "keys", rows.dtype, (pages, heads, PAGE_SLOTS // width, size, width))
    page, slot = _new_places(keys)
    panel = slot / width
    head, element = ops.arange(heads, 2, 4), ops.arange(size, 3, 4)
    return ops.Put()(packed, rows, page, head, panel, element, slot - panel * width)


def _paged_values(values: Value, width: int, is_half: bool) -> Value:
    pool, rows = values.operands[0], _stored(values.operands[1], is_half)
    pages, _, heads, size = pool.shape
    panels = ceildiv(size, width)
    packed = _relaid(pool, "values", rows.dtype, (pages, heads, panels, PAGE_SLOTS, width))
    page, slot = _new_places(values)
    rows = ops.reshape(
        ops.pad(rows, -1, 0, panels * width - size), (*rows.shape[:3], panels, width)
    )
    return ops.Put()(packed, rows, page, ops.arange(heads, 2, 4), ops.arange(panels, 3, 4), slot)


def _stored(rows: Value, is_half: bool) -> Value:
    return ops.cast(rows * (1 / _HEADROOM), FLOAT16.dtype) if is_half else rows


def _relaid(pool: Value, role: str, dtype: DType, shape: Shape) -> Value:
    assert isinstance(pool.op, ops.Pages)
    return replace(pool.op, label=f"{pool.op.label} as {role}", dtype=dtype, shape=shape)()


def _new_places(appended: Value) -> list[Value]:
    """The page and the slot of each new row, as [batch, added, 1, 1]."""
    assert isinstance(appended.op, ops.PagedAppend)
    places = appended.op.new_places(*appended.operands[1:])
    return [ops.reshape(place, (*place.shape, 1, 1)) for place in places]
