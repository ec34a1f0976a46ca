"""`LayerNormParam` and `RmsNormParam`."""

from enum import Enum
from functools import partial
from itertools import dropwhile

from tilecast import ops
from tilecast.compat.refusals import log_ignored_once
from tilecast.compat.torch_atb.param import (
    DynamicQuantType,
    Fields,
    Operand,
    Param,
    QuantType,
    Translation,
    choices,
)

_PrecisionMode = choices("PrecisionMode", "HIGH_PRECISION_MODE HIGH_PERFORMANCE_MODE")
_ModelType = choices("ModelType", "LLAMA_MODEL GEMMA_MODEL")


class _LayerNormOfSum(Fields):
    quant_type: Enum = QuantType.QUANT_UNQUANT
    epsilon: float = 1e-5
    op_mode: int = 0
    zoom_scale_value: float = 1.0

    def _translated(self, outputs: int) -> Translation:
        self._require_defaults("quant_type")
        if self.op_mode:
            log_ignored_once("torch_atb.LayerNormParam", {"op_mode": self.op_mode})
        return Translation(lambda *operands: self._norm(*operands)[:outputs], 4, outputs)

    def _norm(
        self, x: Operand, residual: Operand, gamma: Operand, beta: Operand
    ) -> tuple[Operand, ...]:
        total = x + ops.multiply(residual, self.zoom_scale_value, dtype="float32")
        result = ops.layer_norm(total, gamma, beta, eps=self.epsilon, dtype=x.dtype)
        return result, ops.cast(total, x.dtype)


class LayerNormParam(Param):
    LayerNormType = choices("LayerNormType", "UNDEFINED NORM PRENORM POSTNORM", "LAYER_NORM_")
    PreNormParam = PostNormParam = _LayerNormOfSum

    class NormParam(Fields):
        quant_type: Enum = QuantType.QUANT_UNQUANT
        epsilon: float = 1e-5
        begin_norm_axis: int = 0
        begin_params_axis: int = 0  # the shapes of gamma and beta say the same
        dynamic_quant_type: Enum = DynamicQuantType.DYNAMIC_QUANT_UNDEFINED

    layer_type: Enum = LayerNormType.LAYER_NORM_UNDEFINED
    norm_param: NormParam = NormParam()
    pre_norm_param: _LayerNormOfSum = _LayerNormOfSum()
    post_norm_param: _LayerNormOfSum = _LayerNormOfSum()

    def _translated(self) -> Translation:
        match self.layer_type.name:
            case "LAYER_NORM_NORM":
                own = self.norm_param
                own._require_defaults("quant_type", "dynamic_quant_type")
                norm = partial(ops.layer_norm, axis=own.begin_norm_axis, eps=own.epsilon)
                return Translation(lambda x, *rest: norm(x, *rest, dtype=x.dtype), 3)
            case "LAYER_NORM_PRENORM":
                return self.pre_norm_param._translated(outputs=2)
            case "LAYER_NORM_POSTNORM":
                return self.post_norm_param._translated(outputs=1)
        return self._refuse("layer_type")


class _RmsNormOfSum(Fields):
    quant_type: Enum = QuantType.QUANT_UNQUANT
    epsilon: float = 1e-5
    has_bias: bool = False

    def _translated(self, outputs: int) -> Translation:
        self._require_defaults("quant_type")
        inputs = 3 + self.has_bias
        return Translation(lambda *operands: self._norm(*operands)[:outputs], inputs, outputs)

    def _norm(self, x: Operand, *rest: Operand) -> tuple[Operand, ...]:
        *addends, gamma = rest
        total = sum(addends, ops.cast(x, "float32"))
        return ops.rms_norm(total, gamma, eps=self.epsilon, dtype=x.dtype), ops.cast(total, x.dtype)


class RmsNormParam(Param):
    RmsNormType = choices("RmsNormType", "UNDEFINED NORM PRENORM POSTNORM", "RMS_NORM_")
    PrecisionMode, ModelType = _PrecisionMode, _ModelType
    PreNormParam = PostNormParam = _RmsNormOfSum

    class NormParam(Fields):
        quant_type: Enum = QuantType.QUANT_UNQUANT
        epsilon: float = 1e-5
        layer_norm_eps: float = 1e-5
        rstd: bool = False
        precision_mode: Enum = _PrecisionMode.HIGH_PRECISION_MODE
        model_type: Enum = _ModelType.LLAMA_MODEL
        dynamic_quant_type: Enum = DynamicQuantType.DYNAMIC_QUANT_UNDEFINED

    layer_type: Enum = RmsNormType.RMS_NORM_UNDEFINED
    norm_param: NormParam = NormParam()
    pre_norm_param: _RmsNormOfSum = _RmsNormOfSum()
    post_norm_param: _RmsNormOfSum = _RmsNormOfSum()

    def _translated(self) -> Translation:
        match self.layer_type.name:
            case "RMS_NORM_NORM":
                own = self.norm_param
                own._require_defaults("quant_type", "layer_norm_eps", "dynamic_quant_type")
                if own.precision_mode is not _PrecisionMode.HIGH_PRECISION_MODE:
                    hint = {"precision_mode": own.precision_mode}
                    log_ignored_once("torch_atb.RmsNormParam", hint)
                return Translation(self._norm, 2, 1 + own.rstd)
            case "RMS_NORM_PRENORM":
                return self.pre_norm_param._translated(outputs=2)
            case "RMS_NORM_POSTNORM":
                return self.post_norm_param._translated(outputs=1)
        return self._refuse("layer_type")

    def _norm(self, x: Operand, gamma: Operand) -> Operand | tuple[Operand, Operand]:
        """Over the axes that gamma has, less its leading ones of size 1."""
        own = self.norm_param
        first = -max(len([*dropwhile(lambda size: size == 1, gamma.shape)]), 1)
        if own.model_type is _ModelType.GEMMA_MODEL:
            gamma = ops.add(gamma, 1, dtype="float32")
        result = ops.rms_norm(x, gamma, axis=first, eps=own.epsilon, dtype=x.dtype)
        if not own.rstd:
            return result
        power = ops.mean(ops.square(x, dtype="float32"), [*range(first, 0)], keepdims=True)
        return result, ops.rsqrt(power + own.epsilon)
