"""Running the pipeline of devices."""

from collections.abc import Sequence
from typing import Any

from tilecast.compat.pybuda import pybudaglobal
from tilecast.compat.pybuda._C.backend_api import BackendDevice
from tilecast.compat.pybuda.device import devices, lock
from tilecast.compat.pybuda.inputs import input_set
from tilecast.compat.pybuda.pipeline import Pipeline, placement_of
from tilecast.compat.pybuda.placeable import Placeable
from tilecast.compat.pybuda.pybudaglobal import shutdown
from tilecast.compat.pybuda.ttdevice import CHIP, TTDevice
from tilecast.compat.pybuda.verification import VerifyConfig
from tilecast.compat.refusals import LOG, Misuse, log_ignored_once, refuse_options, refusing
from tilecast.compat.signatures import type_checked

__all__ = [
    "detect_available_devices",
    "error_raised",
    "initialize_pipeline",
    "run_forward",
    "run_generate",
    "run_inference",
    "shutdown",
    "sync",
]
__getattr__ = refusing("pybuda.run.api")


@type_checked
def run_inference(
    module: Any = None,  # `place_module` checks it
    inputs: Sequence[Any] = (),
    input_count: int = 1,
    output_queue: Any = None,
    _sequential: bool = False,
    _perf_trace: bool = False,
    _verify_cfg: VerifyConfig | None = None,
) -> Any:
    """Each `get` of the queue gives the flattened outputs for one set of inputs, in order."""
    if not isinstance(inputs, list | tuple):
        raise Misuse(f"inputs is {type(inputs).__name__}", fix="give a list of sets of inputs")
    if inputs and input_count not in (1, len(inputs)):
        raise Misuse(f"input_count is {input_count}, but there are {len(inputs)} sets of inputs")
    if _perf_trace:
        log_ignored_once("pybuda", {"_perf_trace": _perf_trace})
    with lock.held:
        if module is not None:
            _place_alone(module)
        if not devices and not inputs:
            LOG.warning("pybuda: there is no device, so there is nothing to run")
            return output_queue
        pipeline = _pipeline(output_queue, _verify_cfg)
        for one_set in inputs:
            pipeline.first.push_to_inputs(one_set)
        pipeline.run(len(inputs) or input_count, _sequential)
        return pipeline.outputs


@type_checked
def initialize_pipeline(
    training: bool,
    output_queue: Any = None,
    checkpoint_queue: Any = None,
    sample_inputs: Any = (),
    sample_targets: Sequence[Any] = (),
    microbatch_count: object = 1,
    d2d_fwd_queues: Sequence[Any] = (),
    d2d_bwd_queues: Sequence[Any] = (),
    _sequential: bool = False,
    _verify_cfg: VerifyConfig | None = None,
    _device_mode: object = None,
) -> Any:
    """Compile, and give the queue that `run_forward` fills."""
    has_targets, has_gradients = len(sample_targets) > 0, len(d2d_bwd_queues) > 0
    refuse_options(
        "pybuda.initialize_pipeline",
        training=training,
        sample_targets=has_targets,
        d2d_bwd_queues=has_gradients,
    )
    with lock.held:
        pipeline = _pipeline(output_queue, _verify_cfg)
        pipeline.taps = d2d_fwd_queues
        if samples := input_set(sample_inputs) or next(iter(pipeline.first._queued), ()):
            pipeline.compile(samples)
        return pipeline.outputs


@type_checked
def run_forward(input_count: int = 1, _sequential: bool = False) -> None:
    with lock.held:
        if pybudaglobal.pipeline is None:
            raise Misuse("there is no pipeline to run", fix="call initialize_pipeline first")
        _pipeline(pybudaglobal.pipeline.outputs, None).run(input_count, _sequential)


@type_checked
def run_generate(
    input_count: int = 1,
    write_index: object = -1,
    tokens_per_iter: object = -1,
    token_id: object = -1,
    _sequential: bool = False,
) -> None:
    """The indices are those of a cache kept by `loopback_outputs`, which is refused."""
    run_forward(input_count, _sequential)


def sync() -> None:
    """Wait for the inputs that were taken."""
    with lock.held:
        if pybudaglobal.pipeline is not None:
            pybudaglobal.pipeline.sync()


def error_raised() -> bool:
    return pybudaglobal.pipeline is not None and pybudaglobal.pipeline.error is not None


def detect_available_devices() -> list[BackendDevice]:
    return [CHIP]


def _place_alone(module: Placeable) -> None:
    if not devices:
        TTDevice("auto_tt0")
    if [it for device in devices for it in device.modules] != [module]:
        for device in devices:
            device.remove_modules()
        devices[0].place_module(module)


def _pipeline(output_queue: Any, verify_cfg: VerifyConfig | None) -> Pipeline:
    """The one that there is, with its programs and its queue, unless the placement has changed."""
    if output_queue is not None and not hasattr(output_queue, "put"):
        raise Misuse(f"output_queue is {type(output_queue).__name__}", fix="give a queue")
    pipeline = pybudaglobal.pipeline
    if pipeline is None or pipeline.placement != placement_of(devices):
        if pipeline is not None:
            pipeline.close()
        pybudaglobal.pipeline = None  # in case the new one is refused
        pipeline = pybudaglobal.pipeline = Pipeline(devices)
    for device in devices:
        if device._queued and device is not pipeline.first:
            fix = "push to the first device that was made, or call pybuda_reset before the next"
            raise Misuse(f"it has inputs, but {pipeline.first} comes first", at=device, fix=fix)
    if output_queue is not None:
        pipeline.outputs = output_queue
    if verify_cfg is not None:
        pipeline.verify_cfg = verify_cfg
    return pipeline
