"""Parameter classes that a program may fill in, but of which it cannot make an operation."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from tilecast.compat.torch_atb.param import CommMode, Param, choices


class LinearSparseParam(Param):
    transpose_a: bool = False
    transpose_b: bool = True
    tiling_k: int = 8
    tiling_n: int = 8


class ReduceScatterVParam(Param):
    rank: int = 0
    rank_size: int = 0
    rank_root: int = 0
    send_counts: Sequence[int] = ()
    sdispls: Sequence[int] = ()
    recv_count: int = 0
    reduce_type: str = "sum"
    hccl_comm: Any = None
    comm_mode: Enum = CommMode.COMM_MULTI_PROCESS
    backend: str = "hccl"
    rank_table_file: str = ""
    comm_domain: str = ""


class RelayAttentionParam(Param):
    MaskType = choices("MaskType", "UNDEFINED NORM", "MASK_TYPE_")

    head_num: int = 0
    qk_scale: float = 1.0
    kv_head_num: int = 0
    mask_type: Enum = MaskType.MASK_TYPE_UNDEFINED
