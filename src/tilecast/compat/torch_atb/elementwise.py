"""`ElewiseParam`, `ActivationParam` and `FillParam`."""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial

from tilecast import ops
from tilecast.compat.torch_atb.param import (
    AclDataType,
    Fields,
    Operand,
    Param,
    Translation,
    choices,
    dtype_of,
)

ActivationType = choices(
    "ActivationType",
    "UNDEFINED RELU GELU FAST_GELU SWISH LOG SWIGLU_FORWARD SWIGLU_BACKWARD SIGMOID "
    "FASTER_GELU_FORWARD",
    "ACTIVATION_",
)
_FAST_GELU_SCALE = 1.702
_LARGEST_HALF = 65504.0


def _wide(x: Operand) -> Operand:
    """So that the steps of a formula are not rounded."""
    return ops.cast(x, "float32")


def _to_int8(x: Operand, scale: Operand, offset: Operand | int) -> Operand:
    return ops.cast(ops.round(_wide(x) / scale) + offset, "int8")


def _offset(offset: Operand) -> Operand | int:
    """An empty tensor stands for none."""
    return 0 if 0 in offset.shape else offset


def _quantise(x: Operand, scale: Operand, offset: Operand) -> Operand:
    return _to_int8(x, scale, _offset(offset))


def _dequantise(x: Operand, scale: Operand, offset: Operand) -> Operand:
    """What overflows float16 is its largest number."""
    most = _LARGEST_HALF if scale.dtype == "float16" else math.inf
    return ops.clip((_wide(x) - _offset(offset)) * scale, -most, most, dtype=scale.dtype)


def _quantise_rows(x: Operand) -> tuple[Operand, Operand]:
    scale = ops.max(abs(_wide(x)), axis=-1) / 127
    return _to_int8(x, scale[..., None], 0), scale


def _truth(op: Callable[..., Operand], inputs: int = 2) -> Translation:
    return Translation(partial(op, dtype="int8"), inputs)


_ELEWISE = {
    "COS": Translation(ops.cos),
    "SIN": Translation(ops.sin),
    "NEG": Translation(ops.negative),
    "TANH": Translation(ops.tanh),
    "ADD": Translation(ops.add, 2),
    "SUB": Translation(ops.subtract, 2),
    "MUL": Translation(ops.multiply, 2),
    "REALDIV": Translation(ops.divide, 2),
    "LOGICAL_NOT": _truth(ops.logical_not, 1),
    "LOGICAL_AND": _truth(ops.logical_and),
    "LOGICAL_OR": _truth(ops.logical_or),
    "LESS": _truth(ops.less),
    "GREATER": _truth(ops.greater),
    "EQUAL": _truth(ops.equal),
    "QUANT_PER_CHANNEL": Translation(_quantise, 3),
    "DEQUANT_PER_CHANNEL": Translation(_dequantise, 3),
}


class ElewiseParam(Param):
    ElewiseType = choices(
        "ElewiseType",
        "UNDEFINED CAST MULS COS SIN NEG QUANT LOGICAL_NOT ADD MUL REALDIV LOGICAL_AND LOGICAL_OR "
        "LESS GREATER SUB EQUAL QUANT_PER_CHANNEL DEQUANT_PER_CHANNEL DYNAMIC_QUANT TANH",
        "ELEWISE_",
    )

    class QuantParam(Fields):
        input_scale: float = 1.0
        asymmetric: bool = False
        input_offset: int = 0

    class MulsParam(Fields):
        var_attr: float = 0.0

    elewise_type: Enum = ElewiseType.ELEWISE_UNDEFINED
    quant_param: QuantParam = QuantParam()
    muls_param: MulsParam = MulsParam()
    out_tensor_type: Enum = AclDataType.ACL_DT_UNDEFINED

    def _translated(self) -> Translation:
        match self.elewise_type.name.removeprefix("ELEWISE_"):
            case "CAST":
                dtype = dtype_of(self.out_tensor_type)
                self._require(dtype is not None, "out_tensor_type", "name the type to cast to")
                return Translation(partial(ops.cast, dtype=dtype))
            case "MULS":
                return Translation(partial(ops.multiply, self.muls_param.var_attr))
            case "DYNAMIC_QUANT":
                self.quant_param._require_defaults("asymmetric")
                return Translation(_quantise_rows, outputs=2)
            case kind:
                return _ELEWISE.get(kind) or self._refuse("elewise_type")


class ActivationParam(Param):
    GeLUMode = choices("GeLUMode", "TANH_MODE NONE_MODE")

    activation_type: Enum = ActivationType.ACTIVATION_UNDEFINED
    scale: float = 1.0
    dim: int = -1
    gelu_mode: Enum = GeLUMode.TANH_MODE

    def _translated(self) -> Translation:
        functions: dict[str, Callable[..., Operand]] = {
            "RELU": ops.relu,
            "LOG": ops.log,
            "SIGMOID": ops.sigmoid,
            "GELU": partial(ops.gelu, approximate=self.gelu_mode is self.GeLUMode.TANH_MODE),
            "FAST_GELU": partial(_swish, _FAST_GELU_SCALE),
            "FASTER_GELU_FORWARD": partial(_swish, _FAST_GELU_SCALE),
            "SWISH": partial(_swish, self.scale),
            "SWIGLU_FORWARD": partial(_swiglu, self.dim),
        }
        function = functions.get(self.activation_type.name.removeprefix("ACTIVATION_"))
        return Translation(function or self._refuse("activation_type"))


class FillParam(Param):
    with_mask: bool = True
    value: Sequence[float] = ()
    out_dim: Sequence[int] = ()

    def _translated(self) -> Translation:
        self._require_defaults("with_mask")
        self._require(len(self.value) == 1, "value", "give a list of one number")
        return Translation(self._fill, 2)

    def _fill(self, x: Operand, mask: Operand) -> Operand:
        return ops.where(ops.broadcast_to(mask, x.shape), self.value[0], x, dtype=x.dtype)


def _swish(scale: float, x: Operand) -> Operand:
    return ops.multiply(x, ops.sigmoid(_wide(x) * scale), dtype=x.dtype)


def _swiglu(axis: int, x: Operand) -> Operand:
    gate, up = ops.split(x, 2, axis)
    return ops.multiply(ops.silu(_wide(gate)), up, dtype=x.dtype)
