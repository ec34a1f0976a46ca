"""Operations between ranks. Each is an all-gather, and then ops on what was gathered."""

from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

from tilecast import ops
from tilecast.compat import settings
from tilecast.compat.refusals import Misuse, refuse
from tilecast.compat.torch_atb.param import (
    AclDataType,
    CommMode,
    Operand,
    Param,
    Translation,
    choices,
)
from tilecast.compat.torch_atb.ranks import communicator
from tilecast.frontends.builder.vocabulary.definition import lifted
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.ops.host import HostOp

_REDUCTIONS = {"sum": ops.sum, "prod": ops.prod, "max": ops.max, "min": ops.min}


@dataclass(frozen=True)
class GatherFromRanks(HostOp):
    rank: int
    size: int
    domain: str

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(operands[0].dtype, (self.size, *operands[0].shape))

    def reference(self, own: Array) -> Array:
        return communicator(self.rank, self.size, self.domain).gather(own)


def _stack_of_ranks(x: Value, rank: int, size: int, domain: str) -> Value:
    return GatherFromRanks(rank, size, domain)(x)


_gather = lifted(_stack_of_ranks, "all_gather")


class Collective(Param):
    """A subclass declares these fields too, since each has them in an order of its own."""

    rank: int
    rank_size: int
    rank_root: int
    comm_domain: str

    def _require_ranks(self) -> None:
        self._require_defaults("hccl_comm", "comm_mode", "rank_table_file")
        self._require(self.rank_size > 0, "rank_size", "set it to the number of ranks")
        for name in ("rank", "rank_root"):
            self._require(
                0 <= getattr(self, name) < self.rank_size, name, "keep it below rank_size"
            )
        if settings.options.device != "cpu":
            refuse(f"{self._title} on a GPU")

    def _gathered(self, x: Operand) -> Operand:
        """Every rank's x, along a new first axis."""
        return (
            x[None]
            if self.rank_size == 1
            else _gather(x, self.rank, self.rank_size, self.comm_domain)
        )

    def _reduced(self, kind: str, x: Operand) -> Operand:
        return _REDUCTIONS[kind](self._gathered(x), 0, dtype=x.dtype)

    def _own_part(self, x: Operand, axis: int) -> Operand:
        if len(x.shape) <= axis or x.shape[axis] % self.rank_size:
            problem = f"a tensor of shape {list(x.shape)} does not divide among the ranks"
            raise Misuse(problem, at=self._title)
        return ops.split(x, self.rank_size, axis)[self.rank]

    def _require_reduction(self, name: str) -> None:
        self._require(getattr(self, name) in _REDUCTIONS, name, f"use {', '.join(_REDUCTIONS)}")


class AllGatherParam(Collective):
    rank: int = 0
    rank_size: int = 0
    rank_root: int = 0
    backend: str = "hccl"
    hccl_comm: Any = None
    comm_mode: Enum = CommMode.COMM_MULTI_PROCESS
    rank_table_file: str = ""
    comm_domain: str = ""

    def _translated(self) -> Translation:
        self._require_ranks()
        return Translation(self._gathered)


class AllReduceParam(Collective):
    QuantType = choices("QuantType", "UNQUANT PER_TENSOR PER_CHANNEL", "QUANT_TYPE_", UNDEFINED=0)

    rank: int = 0
    rank_size: int = 0
    rank_root: int = 0
    all_reduce_type: str = "sum"
    backend: str = "hccl"
    hccl_comm: Any = None
    comm_mode: Enum = CommMode.COMM_MULTI_PROCESS
    rank_table_file: str = ""
    comm_domain: str = ""
    quant_type: Enum = QuantType.QUANT_TYPE_UNQUANT
    out_data_type: Enum = AclDataType.ACL_DT_UNDEFINED

    def _translated(self) -> Translation:
        self._require_ranks()
        self._require_defaults("quant_type", "out_data_type")
        self._require_reduction("all_reduce_type")
        return Translation(partial(self._reduced, self.all_reduce_type))


class BroadcastParam(Collective):
    rank: int = 0
    rank_size: int = 0
    rank_root: int = 0
    hccl_comm: Any = None
    comm_mode: Enum = CommMode.COMM_MULTI_PROCESS
    backend: str = "hccl"
    rank_table_file: str = ""
    comm_domain: str = ""

    def _translated(self) -> Translation:
        self._require_ranks()
        return Translation(self._overwrite, outputs=0, written=(0,))

    def _overwrite(self, x: Operand) -> tuple[()]:
        ops.assign(x, self._gathered(x)[self.rank_root])
        return ()


class ReduceScatterParam(Collective):
    rank: int = 0
    rank_size: int = 0
    rank_root: int = 0
    reduce_type: str = "sum"
    hccl_comm: Any = None
    comm_mode: Enum = CommMode.COMM_MULTI_PROCESS
    backend: str = "lccl"
    rank_table_file: str = ""
    comm_domain: str = ""

    def _translated(self) -> Translation:
        self._require_ranks()
        self._require_reduction("reduce_type")
        return Translation(lambda x: self._own_part(self._reduced(self.reduce_type, x), 0))


class AllToAllParam(Collective):
    rank: int = 0
    rank_size: int = 0
    rank_root: int = 0
    backend: str = "hccl"
    hccl_comm: Any = None
    comm_mode: Enum = CommMode.COMM_MULTI_PROCESS
    rank_table_file: str = ""
    comm_domain: str = ""
    transpose: bool = False

    def _translated(self) -> Translation:
        self._require_ranks()
        self._require(self.backend == "lccl" or not self.transpose, "transpose", "it needs lccl")
        return Translation(self._by_columns if self.transpose else self._by_runs)

    def _by_runs(self, x: Operand) -> Operand:
        """Rank i gets the i-th run of each rank's elements."""
        return ops.reshape(self._own_part(self._gathered(ops.reshape(x, [-1])), 1), x.shape)

    def _by_columns(self, x: Operand) -> Operand:
        self._require(len(x.shape) == 2, "transpose", "it needs a matrix")
        columns = self._own_part(self._gathered(x), 2)
        return ops.reshape(columns, [-1, columns.shape[-1]])
