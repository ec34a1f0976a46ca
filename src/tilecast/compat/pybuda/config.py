"""The compiler's configuration. The data format picks a precision, and the rest is only logged."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from tilecast.compat.pybuda._C import DataFormat, MathFidelity
from tilecast.compat.refusals import Misuse, refuse, refuse_options, refusing
from tilecast.compat.signatures import known_fields

__getattr__ = refusing("pybuda.config")

PerfTraceLevel = Enum("PerfTraceLevel", "NONE LIGHT VERBOSE")


class CompileDepth(Enum):
    """Where PyBuda's compiler stops. Ours has none of these stages, and always goes to the end."""

    INIT_COMPILE, GENERATE_INITIAL_GRAPH, POST_INITIAL_GRAPH_PASS, CONSTEVAL_GRAPH = range(4)
    POST_PATTERN_MATCHER, OPTIMIZED_GRAPH, AUTOGRAD, POST_AUTOGRAD_PASS = range(4, 8)
    PRE_LOWERING_PASS, BUDA_GRAPH_PRE_PLACER, BALANCER_PASS, PRE_NETLIST_PASS = range(8, 12)
    GENERATE_NETLIST, BACKEND_GOLDEN_VERIFY, FULL = range(12, 15)


PRECISIONS = {
    "float32": ("Float32",),
    "16bit": ("Float16", "Float16_b"),
    "8bit": ("Bfp8", "Bfp8_b", "Bfp4", "Bfp4_b", "Bfp2", "Bfp2_b", "Lf8", "Int8"),
}
# These change what a model takes or gives.
REFUSED_FIELDS = (
    "compile_subgraphs",
    "enable_link_past_cache_ios",
    "enable_training",
    "enable_tvm_dropout",
    "loopback_outputs",
    "op_intermediates_to_save",
)
_FIELD_OF_OPTION = {
    "accumulate_df": "default_accumulate_df",
    "math_fidelity": "default_math_fidelity",
}
_OTHER_OPTIONS = (
    "backend_cluster_descriptor_path backend_device_descriptor_path backend_opt_level "
    "backend_output_dir backend_runtime_args backend_runtime_params_path chip_placement_policy "
    "device_config dram_placement_algorithm enable_consteval enable_device_tilize "
    "enable_forked_dram_inputs enable_stable_softmax harvested_rows "
    "manual_t_streaming output_queues_on_host performance_trace place_on_one_row "
    "store_backend_db_to_yaml use_interactive_placer"
)
_VARIABLES = ("PYBUDA_", "TT_BACKEND_")
_FORMAT_VARIABLE = "PYBUDA_DEFAULT_DF"


def _hint_method(name: str) -> Callable[..., None]:
    def method(self: "CompilerConfig", *args: Any, **kwargs: Any) -> None:
        self._calls.add(name)

    return method


def _hint(name: str) -> Callable[..., None]:
    return lambda *args, **kwargs: _global._calls.add(name)


@known_fields
@dataclass
class CompilerConfig:
    """The fields that programs read. As in PyBuda, any other may be assigned."""

    __getattr__ = refusing("pybuda.CompilerConfig")

    default_df_override: DataFormat | None = None
    default_accumulate_df: DataFormat | None = None
    default_math_fidelity: MathFidelity = MathFidelity.HiFi3
    amp_level: int | None = None
    balancer_policy: str = "default"
    graph_solver_self_cut_type: str = "FastCut"
    default_dram_parameters: bool | None = None
    cpu_fallback_ops: set[str] = field(default_factory=lambda: {"embedding"})
    tvm_constnat_prop_mask: set[str] = field(default_factory=set)  # PyBuda's own spelling
    amp_properties: list[object] = field(default_factory=list)
    insert_queues: list[object] = field(default_factory=list)
    op_names_to_epoch_break: list[object] = field(default_factory=list)
    conv_multi_op_fracture_factor_override: dict[str, int] = field(default_factory=dict)
    paddings: dict[str, bool] = field(default_factory=dict)
    enable_auto_fusing: bool = True
    enable_auto_transposing_placement: bool = False
    enable_conv_prestride: bool = True
    enable_enumerate_u_kt: bool = True
    enable_t_streaming: bool = True
    enable_tm_cpu_fallback: bool = False
    enable_tvm_constant_prop: bool = False
    enable_tvm_cpu_fallback: bool = True
    input_queues_on_host: bool = True
    compile_subgraphs: bool = False
    enable_training: bool = False
    loopback_outputs: dict[str, int] = field(default_factory=dict)
    enable_recompute: bool = False
    compile_depth: CompileDepth = CompileDepth.FULL
    _calls: set[str] = field(default_factory=set, repr=False)

    balancer_op_override = _hint_method("balancer_op_override")
    dont_fuse = _hint_method("dont_fuse")
    enable_amp_light = _hint_method("enable_amp_light")
    manual_fuse = _hint_method("manual_fuse")
    place_on_new_chip = _hint_method("place_on_new_chip")
    place_on_new_epoch = _hint_method("place_on_new_epoch")
    place_queue_to_chip_dram = _hint_method("place_queue_to_chip_dram")

    def _precision(self, fp32_fallback: DataFormat = DataFormat.Float16_b) -> str:
        refused = {name: bool(vars(self).get(name)) for name in REFUSED_FIELDS}
        refuse_options("pybuda.CompilerConfig", **refused)
        chosen = self.default_df_override or _format_of_variable() or fp32_fallback
        if not isinstance(chosen, DataFormat):
            raise Misuse(f"{chosen!r} is no data format", fix="give a pybuda.DataFormat")
        for precision, names in PRECISIONS.items():
            if chosen.name in names:
                return precision
        return refuse(f"a model in {chosen}")

    def _hints(self) -> dict[str, object]:
        """All that was asked for and has no effect, the environment included."""
        plain = vars(CompilerConfig(self.default_df_override, _calls=self._calls))
        hints = {name: it for name, it in vars(self).items() if plain.get(name) != it}
        hints |= dict.fromkeys(sorted(self._calls), "...")
        variables = sorted(os.environ.keys() - {_FORMAT_VARIABLE})
        return hints | {it: os.environ[it] for it in variables if it.startswith(_VARIABLES)}


def _format_of_variable() -> DataFormat | None:
    name = os.environ.get(_FORMAT_VARIABLE)
    if name and name not in DataFormat.__members__:
        refuse(f"{_FORMAT_VARIABLE}={name}", "name a pybuda.DataFormat")
    return DataFormat[name] if name else None


_global = CompilerConfig()


def _get_global_compiler_config() -> CompilerConfig:
    return _global


def _clear_global_compiler_config() -> None:
    global _global
    _global = CompilerConfig()


def set_configuration_options(**options: Any) -> None:
    known = {*vars(CompilerConfig()), *_FIELD_OF_OPTION, *_OTHER_OPTIONS.split()}
    if unknown := options.keys() - known:
        refuse(f"pybuda.set_configuration_options with {min(unknown)}")
    for name, value in options.items():
        if value is not None:
            setattr(_global, _FIELD_OF_OPTION.get(name, name), value)


add_cpu_fallback_ops = _hint("add_cpu_fallback_ops")
add_schedule_constraint = _hint("add_schedule_constraint")
configure_mixed_precision = _hint("configure_mixed_precision")
insert_buffering_nop = _hint("insert_buffering_nop")
insert_fracture_group = _hint("insert_fracture_group")
insert_nop = _hint("insert_nop")
override_dram_parameters = _hint("override_dram_parameters")
override_dram_queue_placement = _hint("override_dram_queue_placement")
override_multi_op_fracture_factor = _hint("override_multi_op_fracture_factor")
override_op_placement = _hint("override_op_placement")
override_op_size = _hint("override_op_size")
override_t_stream_dir = _hint("override_t_stream_dir")
override_t_stream_shape = _hint("override_t_stream_shape")
override_u_kt = _hint("override_u_kt")
remove_cpu_fallback_ops = _hint("remove_cpu_fallback_ops")
set_chip_break = _hint("set_chip_break")
set_epoch_break = _hint("set_epoch_break")
