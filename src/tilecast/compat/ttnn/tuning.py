"""The objects and calls that tune the hardware. Ops read the few fields that bear on values."""

from dataclasses import field, make_dataclass
from typing import Any

from tilecast.compat.ttnn.calls import public_class
from tilecast.compat.ttnn.types import PACKAGE, choice

_CHOICES = {
    "Arch": "GRAYSKULL WORMHOLE_B0 BLACKHOLE QUASAR",
    "BcastOpDim": "H W HW",
    "BcastOpMath": "ADD SUB MUL",
    "DispatchCoreAxis": "ROW COL",
    "DispatchCoreType": "WORKER ETH",
    "EmbeddingsType": "GENERIC PADDED BINARY",
    "FabricConfig": """
        DISABLED FABRIC_1D FABRIC_1D_RING FABRIC_1D_NEIGHBOR_EXCHANGE FABRIC_2D FABRIC_2D_TORUS_X
        FABRIC_2D_TORUS_Y FABRIC_2D_TORUS_XY CUSTOM
    """,
    "FabricManagerMode": "DEFAULT ENABLED INIT_FABRIC TERMINATE_FABRIC",
    "FabricReliabilityMode": "STRICT_INIT RELAXED_INIT DYNAMIC_RECONFIG",
    "FabricTensixConfig": "DISABLED MUX",
    "FabricUDMMode": "DISABLED ENABLED",
    "GeluVariant": "Accurate FastLut Tanh",
    "LossReductionMode": "NONE MEAN SUM",
    "MathFidelity": "LoFi HiFi2 HiFi3 HiFi4",
    "PaddingMode": "Zeros Replicate",
    "ReduceType": "Sum",
    "SigmoidMode": "Accurate AccurateWithFastExp FastApproximate",
    "SliceTypeEnum": "DRAMSliceHeight DRAMSliceWidth L1Full",
    "ThrottleLevel": "NO_THROTTLE LEVEL_1 LEVEL_2 LEVEL_3 LEVEL_4 LEVEL_5",
    "TileReshapeMapMode": "CACHE RECREATE",
    "Topology": "Linear Ring Mesh Torus",
}
_GRID = "compute_with_storage_grid_size"
_KERNEL = "math_fidelity math_approx_mode fp32_dest_acc_en packer_l1_acc dst_full_sync_en"
_MATMUL = f"{_GRID} in0_block_w out_subblock_h out_subblock_w per_core_M per_core_N"
_MULTICAST = f"{_MATMUL} out_block_h out_block_w fuse_batch fused_activation"
_NORM = "legacy_reduction legacy_rsqrt use_welford"
_ROWS = f"{_GRID} subblock_w block_h block_w"
_FIELDS = {
    "BlackholeComputeKernelConfig": _KERNEL,
    "Conv2dConfig": """
        weights_dtype activation deallocate_activation reallocate_halo_output config_tensors_in_dram
        act_block_h_override act_block_w_div reshard_if_not_optimal override_sharding_config
        shard_layout core_grid transpose_shards output_layout enable_act_double_buffer
        enable_weights_double_buffer full_inner_dim enable_kernel_stride_folding in_place
        enable_activation_reuse force_split_reader override_output_sharding_config padding_mode
        enable_split_reader
    """,
    "Conv2dSliceConfig": "slice_type num_slices",
    "DeviceComputeKernelConfig": _KERNEL,
    "DispatchCoreConfig": "type axis fabric_tensix_config",
    "FabricRouterConfig": "max_packet_payload_size_bytes",
    "GrayskullComputeKernelConfig": _KERNEL,
    "LayerNormDefaultProgramConfig": _NORM,
    "LayerNormShardedMultiCoreProgramConfig": f"{_ROWS} inplace {_NORM}",
    "MatmulMultiCoreReuseMultiCast1DProgramConfig": (
        f"{_MULTICAST} mcast_in0 gather_in0 hop_cores num_global_cb_receivers untilize_out"
    ),
    "MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig": (
        "in0_block_w per_core_M per_core_N fused_activation"
    ),
    "MatmulMultiCoreReuseMultiCastProgramConfig": f"{_MULTICAST} transpose_mcast",
    "MatmulMultiCoreReuseProgramConfig": _MATMUL,
    "MinimalMatmulConfig": f"M_block_size K_block_size N_block_size subblock_h subblock_w {_GRID}",
    "SDPAProgramConfig": (
        f"{_GRID} sub_core_grids q_chunk_size k_chunk_size exp_approx_mode max_cores_per_head_batch"
    ),
    "SoftmaxDefaultProgramConfig": "",
    "SoftmaxShardedMultiCoreProgramConfig": _ROWS,
    "SubDevice": "cores",
    "Tile": "tile_shape transpose_tile",
    "WormholeComputeKernelConfig": f"{_KERNEL} throttle_level",
}
# Each op is done when it returns, so there is nothing to wait for or to signal.
_IDLE = """
    create_global_semaphore reset_global_semaphore_value record_event wait_for_event
    event_synchronize synchronize_device set_fabric_config enable_program_cache
    disable_and_clear_program_cache ReadDeviceProfiler set_printoptions
    dump_device_memory_state start_tracy_zone stop_tracy_zone tracy_message tracy_frame
"""


def _config(name: str, fields: str) -> type:
    optional = [(it, Any, field(default=None)) for it in fields.split()]
    config: Any = make_dataclass(name, optional, namespace={"__repr__": _described}, repr=False)
    config.__module__, config.__init__.__qualname__ = PACKAGE, name
    return public_class(config)


def _described(config: object) -> str:
    given = (f"{name}={value}" for name, value in vars(config).items() if value is not None)
    return f"{type(config).__name__}({', '.join(given)})"


def idle(*args: object, **kwargs: object) -> None:
    """Has nothing to do without the hardware."""


NAMES: dict[str, Any] = {
    **{name: choice(name, members) for name, members in _CHOICES.items()},
    **{name: _config(name, fields) for name, fields in _FIELDS.items()},
    **dict.fromkeys(_IDLE.split(), idle),
}


def init_device_compute_kernel_config(
    arch: object, device_kernel_config: object = None, **fields: Any
) -> Any:
    fields.setdefault("fp32_dest_acc_en", fields.pop("fp32_acc", None))
    return device_kernel_config or NAMES["WormholeComputeKernelConfig"](**fields)


_slicing, _slice_types = NAMES["Conv2dSliceConfig"], NAMES["SliceTypeEnum"]
_slicing.SliceTypeEnum = _slice_types
for _family in ("Conv2d", "Op2D"):
    NAMES |= {f"{_family}{member.name}": member for member in _slice_types}
    NAMES[f"{_family}SliceConfig"] = _slicing
    NAMES[f"{_family}L1FullSliceConfig"] = _slicing(_slice_types.L1Full)
NAMES |= {"Conv1dConfig": NAMES["Conv2dConfig"], "QueueId": int, "SubDeviceId": int}
NAMES["init_device_compute_kernel_config"] = init_device_compute_kernel_config
globals().update(NAMES)
__all__ = [*NAMES]
