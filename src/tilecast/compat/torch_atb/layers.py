"""Products, softmax, running sums and rotary embedding."""

from collections.abc import Sequence
from enum import Enum

from tilecast import ops
from tilecast.compat.refusals import Misuse, refuse
from tilecast.compat.torch_atb.param import (
    AclDataType,
    Operand,
    Param,
    Translation,
    choices,
    dtype_of,
)


class LinearParam(Param):
    MatmulType = choices("MatmulType", "UNDEFINED EIN_SUM", "MATMUL_")
    QuantMode = choices("QuantMode", "QUANT_UNDEFINED PER_CHANNEL PER_TOKEN")

    transpose_a: bool = False
    transpose_b: bool = True
    has_bias: bool = True
    out_data_type: Enum = AclDataType.ACL_DT_UNDEFINED
    en_accum: bool = False
    matmul_type: Enum = MatmulType.MATMUL_UNDEFINED
    quant_mode: Enum = QuantMode.QUANT_UNDEFINED

    def _translated(self) -> Translation:
        self._require_defaults("en_accum", "matmul_type", "quant_mode")
        return Translation(self._linear, 2 + self.has_bias)

    def _linear(self, x: Operand, weight: Operand, bias: Operand | None = None) -> Operand:
        if "int8" in (x.dtype, weight.dtype):
            refuse("LinearParam on int8 tensors")
        if len(weight.shape) < 2:
            raise Misuse(f"the weight has the shape {list(weight.shape)}", fix="give a matrix")
        dtype = dtype_of(self.out_data_type) or x.dtype
        a = ops.swapaxes(x, -1, -2) if self.transpose_a else x
        b = ops.swapaxes(weight, -1, -2) if self.transpose_b else weight
        if bias is None:
            return ops.matmul(a, b, dtype=dtype)
        columns = b.shape[-1]
        if len(weight.shape) == 3 and bias.shape == (weight.shape[0], columns):
            bias = bias[:, None]
        elif bias.shape in ((columns,), (1, columns)):
            bias = ops.reshape(bias, [columns])
        else:
            raise Misuse(f"the bias has the shape {list(bias.shape)}, for {columns} columns")
        return ops.add(ops.matmul(a, b, dtype="float32"), bias, dtype=dtype)


class SoftmaxParam(Param):
    axes: Sequence[int] = ()

    def _translated(self) -> Translation:
        self._require(bool(self.axes), "axes", "name at least one")
        return Translation(self._softmax)

    def _softmax(self, x: Operand) -> Operand:
        first, *rest = (it + len(x.shape) if it < 0 else it for it in self.axes)
        are_adjacent = all(axis == at for at, axis in enumerate(rest, first + 1))
        self._require(are_adjacent, "axes", "they must be adjacent and ascending")
        return ops.softmax(x, self.axes)


class CumsumParam(Param):
    axes: Sequence[int] = ()
    exclusive: bool = False
    reverse: bool = False

    def _translated(self) -> Translation:
        self._require_defaults("exclusive", "reverse")
        self._require(len(self.axes) == 1, "axes", "name one")
        return Translation(lambda x: ops.cumsum(x, self.axes[0], dtype=x.dtype))


class DynamicNTKParam(Param):
    out_data_type: Enum = AclDataType.ACL_DT_UNDEFINED

    def _translated(self) -> Translation:
        fits = dtype_of(self.out_data_type) in ("float16", "bfloat16")
        self._require(fits, "out_data_type", "use ACL_FLOAT16 or ACL_BF16")
        return Translation(self._tables, inputs=3, outputs=2)

    def _tables(
        self, positions: Operand, frequencies: Operand, lengths: Operand
    ) -> tuple[Operand, ...]:
        """Sines and cosines for `RopeParam`, where each sequence has frequencies of its own."""
        fits = len(frequencies.shape) == 2 and frequencies.shape[:1] == lengths.shape
        if not fits or len(positions.shape) != 1:
            raise Misuse("it takes tensors of [tokens], [batch, head size / 2] and [batch]")
        tokens = ops.arange(positions.shape[0], like=positions)
        sequences = ops.sum(ops.cumsum(lengths, 0) <= tokens[:, None], 1)
        angles = positions[:, None] * ops.gather(frequencies, sequences)
        halves = (wave(angles, dtype=dtype_of(self.out_data_type)) for wave in (ops.sin, ops.cos))
        return tuple(ops.concat([half, half], -1) for half in halves)


class RopeParam(Param):
    rotary_coeff: int = 4
    cos_format: int = 0

    def _translated(self) -> Translation:
        self._require_defaults("cos_format")
        self._require(self.rotary_coeff > 1, "rotary_coeff", "use 2, 4 or the size of a head")
        return Translation(self._rope, inputs=5, outputs=2)

    def _rope(
        self, query: Operand, key: Operand, cos: Operand, sin: Operand, lengths: Operand
    ) -> tuple[Operand, ...]:
        """Each token has its own row of angles, so the lengths do not matter."""
        if len(cos.shape) != 2:
            raise Misuse(f"cos has the shape {list(cos.shape)}", fix="give [tokens, head size]")
        tokens, size = cos.shape
        self._require(self.rotary_coeff in (2, 4, size), "rotary_coeff", f"use 2, 4 or {size}")
        span = 2 * size // self.rotary_coeff

        def turned(x: Operand) -> Operand:
            is_batched = len(x.shape) == 4
            if not x.shape or x.shape[0] * (x.shape[1] if is_batched else 1) != tokens:
                raise Misuse(f"cos has {tokens} rows, for tokens of shape {list(x.shape)}")
            heads = ops.reshape(x, [tokens, -1, size])
            result = ops.rotary(heads, cos[:, None], sin[:, None], span, dtype=x.dtype)
            return ops.reshape(result, x.shape)

        return turned(query), turned(key)
