"""What every public function does with its arguments, and with its errors."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
from typing import Any, TypeVar

import tilecast as tc
from tilecast.compat import settings
from tilecast.compat.refusals import Misuse, bound, log_ignored_once, refuse, refusing, reported

Class = TypeVar("Class", bound=type)

# For a parameter of ours, the keywords that it has in some op or release of ttnn.
_SPELLINGS = {
    "x": "input_tensor input tensor input_a input_tensor_a",
    "a": "input_tensor_a input_a input_tensor input input_reference",
    "b": "input_tensor_b input_b other value scalar exponent weight_tensor input_prediction",
    "q": "input_tensor_q",
    "k": "input_tensor_k",
    "v": "input_tensor_v",
    "c": "input_tensor_c input_c",
    "bias": "bias_tensor",
    "cache": "cache_tensor",
    "device": "mesh_device",
    "dim": "scatter_dim",
    "dtype": "output_dtype data_type",
    "grid": "compute_with_storage_grid_size",
    "high": "to",
    "layout": "output_layout",
    "low": "from",
    "memory_config": "sharded_memory_config output_memory_config output_mem_config mem_config",
    "output_tensor": """
        optional_output_tensor optional_tensor output out preallocated_output
        persistent_output_buffer persistent_output_tensor
    """,
    "page_table": "page_table_tensor",
    "repeat_dims": "repetition_vector",
    "rounding_mode": "round_mode",
    "shape": "logical_shape",
    "slice_start": "starts",
    "slice_end": "ends",
    "slice_step": "steps",
}
_NAMESPACES = ("comparison", "experimental", "model_preprocessing", "transformer")
# These trade the hardware's accuracy for speed.
_ACCURACY = """
    compute_kernel_config fast_and_approximate_mode math_fidelity numeric_stable use_legacy
    accurate_mode enable_bfloat_opt use_device_tilizer legacy_reduction legacy_rsqrt
    compute_config use_welford disable_compensated_sum
"""
# These say where and when the hardware does the work, or what fills the padding of a tile.
_PLACEMENT = """
    cq_id queue_id blocking device mesh_device core_grid sub_core_grids sub_device_id subdevice_id
    sub_device_ids global_cb use_multicore use_pack_untilize use_2d_core_grid keep_l1_aligned
    tile output_tile pad_value config overlap_qk_coregrid num_links topology barrier_semaphore
    multi_device_global_semaphore intermediate_memory_config chunks_per_sync num_workers_per_link
    num_buffers_per_channel num_workers use_optimal_ccl_for_llama l1_small_size trace_region_size
    num_command_queues dispatch_core_config worker_l1_size slice_config dram_slice_config
    applied_shard_scheme deallocate_input reallocate_halo_output reallocate_output in_place_halo
    config_tensor_in_dram num_out_blocks recip_tensor reciprocals vector_mode use_low_perf
    reshape_tile_mode skip_padding_fill use_l1_small_for_semaphores intermediate_tensor nnz
    enable_secondary_dm use_noc1_only fabric_config fabric_tensix_config reliability_mode
    is_l1_aligned slice_dim num_devices
"""
_ACCURACY_HINTS, _PLACEMENT_HINTS = frozenset(_ACCURACY.split()), frozenset(_PLACEMENT.split())
# These are supported only at ttnn's default, which programs often spell out.
_DEFAULTS = {
    "batch_offset": 0,
    **dict.fromkeys(["expand", "share_cache", "sparse_grad"], False),
    **dict.fromkeys(["output_concat_heads", "use_precomputed_grid"], False),
}


def stored(data: Any, dtype: str | None = None) -> tc.Tensor:
    """On the device that `tilecast compat` was given. So are ttnn's host tensors."""
    return tc.tensor(data, dtype, device=settings.options.device)


def require(holds: object, problem: str, fix: str = "") -> None:
    if not holds:
        raise Misuse(problem, fix=fix)


def require_kind(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise Misuse(f"{value!r} is no ttnn.{kind.__name__}")
    return value


def function(
    definition: Callable[..., Any], at: str = "", is_lenient: bool = False
) -> Callable[..., Any]:
    """A public function. It also takes ttnn's other spellings and hints, and refuses all else.

    If it `is_lenient`, other keywords are only logged.
    """
    at = at or public_name(definition)
    signature = inspect.signature(definition)
    names = {it: own for own in signature.parameters for it in _SPELLINGS.get(own, "").split()}
    names |= {own: own for own in signature.parameters}

    @wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        for key in kwargs.keys() - names.keys():
            _dismiss(at, key, kwargs[key], is_lenient)
        known = {names[key]: value for key, value in kwargs.items() if key in names}
        given = bound(at, signature, *args, **known).arguments
        with reported(at):
            return definition(**given)

    vars(call)["python_fully_qualified_name"] = at
    return call


def with_keywords(
    definition: Callable[..., Any], own: Mapping[str, inspect.Parameter], added: Iterable[str] = ()
) -> Callable[..., Any]:
    """Gives a function of keywords a signature: these parameters, and more that default to None."""
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
    extras = [keyword(name) for name in added if name not in own]
    vars(definition)["__signature__"] = inspect.Signature([*own.values(), *extras])
    return definition


def public_class(kind: Class) -> Class:
    """Its constructor is a `function`, and it refuses by name the attributes that only ttnn has."""
    members: Any = kind
    members.__init__ = function(members.__init__)
    members.__getattr__ = refusing(f"ttnn.{kind.__name__}")
    return kind


def public_name(definition: Callable[..., Any]) -> str:
    module = definition.__module__.rpartition(".")[2]
    package = f"ttnn.{module}" if module in _NAMESPACES else "ttnn"
    return f"{package}.{definition.__qualname__.removesuffix('.__init__').lstrip('_')}"


def _dismiss(at: str, key: str, value: object, is_lenient: bool) -> None:
    is_default = value is None or (isinstance(value, int) and value == _DEFAULTS.get(key))
    if key in _PLACEMENT_HINTS or is_default:
        return
    if key not in _ACCURACY_HINTS and not is_lenient:
        refuse(f"{at} with {key}")
    log_ignored_once(at, {} if value is False else {key: value})
