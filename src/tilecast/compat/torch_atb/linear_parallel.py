"""`LinearParallelParam`: a product, with a collective before or after it."""

from enum import Enum
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import Misuse
from tilecast.compat.torch_atb.collectives import Collective
from tilecast.compat.torch_atb.param import (
    AclDataType,
    CommMode,
    Fields,
    Operand,
    Translation,
    choices,
    dtype_of,
)

_FUSED_BACKENDS = "lcoc", "mc2"  # the others only reduce, whatever the type says


class LinearParallelParam(Collective):
    ParallelType = choices(
        "ParallelType",
        "UNDEFINED LINEAR_ALL_REDUCE LINEAR_REDUCE_SCATTER ALL_GATHER_LINEAR PURE_LINEAR "
        "ALL_GATHER_LINEAR_REDUCE_SCATTER",
        start=-1,
    )
    QuantType = choices(
        "QuantType",
        "UNQUANT PER_TENSOR PER_CHANNEL PER_GROUP PER_TOKEN",
        "QUANT_TYPE_",
        start=-1,
        UNDEFINED=-1,
    )

    class TwoDimTPInfo(Fields):
        ag_dim: int = 0
        rs_dim: int = 0
        inner_dim_is_ag: int = 1

    class MoeInfo(Fields):
        localExpertNums: int = 0
        epSize: int = 0
        tpSize: int = 0

    trans_weight: bool = True
    rank: int = 0
    rank_size: int = 0
    rank_root: int = 0
    has_residual: bool = False
    backend: str = "hccl"
    hccl_comm: Any = None
    comm_mode: Enum = CommMode.COMM_MULTI_PROCESS
    rank_table_file: str = ""
    type: Enum = ParallelType.LINEAR_ALL_REDUCE
    keep_intermediate: bool = False
    quant_type: Enum = QuantType.QUANT_TYPE_UNQUANT
    quant_group_size: int = 0
    out_data_type: Enum = AclDataType.ACL_DT_UNDEFINED
    comm_domain: str = ""
    two_dim_TP_info: TwoDimTPInfo = TwoDimTPInfo()
    moe_info: MoeInfo = MoeInfo()

    def _translated(self) -> Translation:
        self._require_ranks()
        if self.backend not in _FUSED_BACKENDS:
            self._require_defaults("type", "quant_type")
        if self.type.name in ("UNDEFINED", "ALL_GATHER_LINEAR_REDUCE_SCATTER"):
            self._refuse("type")
        if self.quant_type is self.QuantType.QUANT_TYPE_PER_GROUP:
            self._refuse("quant_type")
        gathers = self.type is self.ParallelType.ALL_GATHER_LINEAR
        fits = gathers or not self.keep_intermediate
        self._require(fits, "keep_intermediate", "it needs ALL_GATHER_LINEAR")
        if gathers and self._is_by_token:
            self._refuse("quant_type")
        inputs = 2 + 2 * self._is_quantised + self.has_residual + self._is_by_token
        return Translation(self._linear, inputs, 1 + self.keep_intermediate)

    @property
    def _is_quantised(self) -> bool:
        return self.quant_type is not self.QuantType.QUANT_TYPE_UNQUANT

    @property
    def _is_by_token(self) -> bool:
        return self.quant_type is self.QuantType.QUANT_TYPE_PER_TOKEN

    def _linear(self, x: Operand, weight: Operand, *others: Operand) -> tuple[Operand, ...]:
        """The others are [bias, scale], [residual] and [a scale for each token]."""
        dtype = dtype_of(self.out_data_type) or x.dtype
        self._require(dtype != "int8", "out_data_type", "name the float type of the result")
        if self.type is self.ParallelType.ALL_GATHER_LINEAR:
            x = ops.reshape(self._gathered(x), [-1, *x.shape[1:]])
        matrix = ops.swapaxes(weight, -1, -2) if self.trans_weight else weight
        if self._is_quantised:
            y = _dequantised_product(x, matrix, *others[:2])
        else:
            y = ops.matmul(x, matrix, dtype="float32")
        if self._is_by_token:
            y = y * ops.reshape(others[-1], [*y.shape[:-1], 1])
        if self.type.name in ("LINEAR_ALL_REDUCE", "LINEAR_REDUCE_SCATTER"):
            y = self._reduced("sum", y)
        if self.type is self.ParallelType.LINEAR_REDUCE_SCATTER:
            y = self._own_part(y, 0)
        if self.has_residual:
            y = y + others[2 * self._is_quantised]
        return (ops.cast(y, dtype), x)[: 1 + self.keep_intermediate]


def _dequantised_product(x: Operand, matrix: Operand, bias: Operand, scale: Operand) -> Operand:
    """With int8 activations the bias is added to the sums, and with floats to the weights."""
    if matrix.dtype != "int8":
        raise Misuse(f"a quantised weight must be int8, not {matrix.dtype}")
    if scale.dtype == "int64":  # the low half holds a float32
        scale = ops.bitcast(ops.cast(scale, "int32"), "float32")
    shift = 0 if 0 in bias.shape else ops.reshape(bias, [-1])
    if x.dtype == "int8":
        sums = ops.matmul(x, matrix, dtype="int32") + shift
    else:
        sums = ops.matmul(x, ops.cast(matrix, "float32") + shift, dtype="float32")
    return ops.multiply(sums, ops.reshape(scale, [-1]), dtype="float32")
