"""PyBuda's interface for inference, on `tc.compile`, `tc.load` and `tc.verify`."""

from tilecast.compat.pybuda import (
    _C,
    config,
    op,
    schedulers,
    torch_compile,
    torch_schedulers,
    transformers,
    verify,
)
from tilecast.compat.pybuda._C import DataFormat, MathFidelity, k_dim
from tilecast.compat.pybuda._C.backend_api import BackendDevice, BackendType
from tilecast.compat.pybuda.compile import pybuda_compile
from tilecast.compat.pybuda.config import (
    CompileDepth,
    CompilerConfig,
    PerfTraceLevel,
    configure_mixed_precision,
    insert_buffering_nop,
    insert_nop,
    override_dram_queue_placement,
    override_op_size,
    set_chip_break,
    set_configuration_options,
    set_epoch_break,
)
from tilecast.compat.pybuda.cpudevice import CPUDevice
from tilecast.compat.pybuda.device import Device
from tilecast.compat.pybuda.module import Module, PyBudaModule, PyTorchModule
from tilecast.compat.pybuda.onnx_module import OnnxModule
from tilecast.compat.pybuda.pybudaglobal import pybuda_reset, shutdown
from tilecast.compat.pybuda.run import (
    detect_available_devices,
    error_raised,
    initialize_pipeline,
    run_forward,
    run_generate,
    run_inference,
    sync,
)
from tilecast.compat.pybuda.tensor import Parameter, Tensor, TensorShape
from tilecast.compat.pybuda.ttdevice import TTDevice
from tilecast.compat.pybuda.tti import TTDeviceImage
from tilecast.compat.pybuda.verify import VerifyConfig
from tilecast.compat.refusals import refusing

__all__ = [
    "_C",
    "BackendDevice",
    "BackendType",
    "CPUDevice",
    "CompileDepth",
    "CompilerConfig",
    "DataFormat",
    "Device",
    "MathFidelity",
    "Module",
    "OnnxModule",
    "Parameter",
    "PerfTraceLevel",
    "PyBudaModule",
    "PyTorchModule",
    "TTDevice",
    "TTDeviceImage",
    "Tensor",
    "TensorShape",
    "VerifyConfig",
    "config",
    "configure_mixed_precision",
    "detect_available_devices",
    "error_raised",
    "initialize_pipeline",
    "insert_buffering_nop",
    "insert_nop",
    "k_dim",
    "op",
    "override_dram_queue_placement",
    "override_op_size",
    "pybuda_compile",
    "pybuda_reset",
    "run_forward",
    "run_generate",
    "run_inference",
    "schedulers",
    "set_chip_break",
    "set_configuration_options",
    "set_epoch_break",
    "shutdown",
    "sync",
    "torch_compile",
    "torch_schedulers",
    "transformers",
    "verify",
]
__getattr__ = refusing("pybuda")
