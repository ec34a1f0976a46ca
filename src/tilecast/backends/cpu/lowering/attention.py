"""Attention on keys and values that are packed in panels, head by head."""

from dataclasses import dataclass

from tilecast.backends.cpu.lowering.histories import is_appended, packed_keys, packed_values
from tilecast.backends.cpu.lowering.packing import pack, panel_width, unpack
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, working_type
from tilecast.ir.graph import Composite, TensorType, Value
from tilecast.ir.sizes import Size
from tilecast.passes.rewrite import Rule, rule


@dataclass(frozen=True)
class PackedAttention(Composite):
    """Float32 `Attention` whose transposed keys and whose values are packed, head by head."""

    attention: ops.Attention
    length: Size  # of the keys, which the packed operands may have room beyond
    value_size: Size

    def infer(self, *operands: TensorType) -> TensorType:
        query = operands[0]
        return TensorType(query.dtype, (*query.shape[:3], self.value_size))

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        return (operands[0].elements + result.elements) * self.length

    def decompose(self, *operands: Value) -> Value:
        query, keys, values, bias, keep = operands
        key = ops.transpose(unpack(keys, self.length), (0, 3, 1, 2))
        value = ops.narrow(ops.swap_axes(unpack(values, self.value_size), 1, 2), 1, 0, self.length)
        return self.attention(query, key, value, bias, keep)


def attention_rule(target: Target) -> Rule:
    def packed(matrix: Value) -> Value:
        return pack(ops.widen(matrix), panel_width(matrix.shape[-1], target))

    @rule(ops.Attention)
    def pack_attention(value: Value, op: ops.Attention, *operands: Value) -> Value:
        if working_type(value.dtype) != F32:
            return op.decompose(*operands)
        query, key, values, bias, keep = operands
        if is_appended(key) and is_appended(values):
            value_width = panel_width(values.shape[3], target)
            matrices = packed_keys(key, target.columns), packed_values(values, value_width)
        else:
            matrices = packed(ops.transpose(key, (0, 2, 3, 1))), packed(ops.swap_axes(values, 1, 2))
        attention = PackedAttention(op, key.shape[1], values.shape[3])
        return ops.cast(attention(ops.widen(query), *matrices, ops.widen(bias), keep), value.dtype)

    return pack_attention
