"""What ONNX Runtime makes of an ONNX model."""

from collections.abc import Mapping
from typing import Any

from tilecast.errors import ModelError, first_line
from tilecast.extras import require_extra
from tilecast.frontends.bound_weights import bound_weights
from tilecast.frontends.onnx.opened import OnnxModel
from tilecast.ir.dtypes import Array

_WHOLE_STEPS = 0.2  # on a quantised MiniLM, ONNX Runtime's own levels of optimisation differ by 0.1
_ONLY_FATAL = 4  # a level of its log; errors are raised as well


def result_of_onnx_runtime(
    model: OnnxModel, inputs: Mapping[str, Array], weights: Any = None, threads: int = 0
) -> tuple[Array, ...]:
    """Its optimiser is off, so that the graph runs as it is written."""
    require_extra("bench", "onnxruntime")
    import onnxruntime

    from tilecast.frontends.onnx.inputs import arrays_for, inputs_of

    types = inputs_of(model.proto.graph)
    feed = arrays_for(types, {**bound_weights(weights, [*types]), **inputs})
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _ONLY_FATAL, threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.path or model.proto.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        return tuple(session.run(None, feed))
    except Exception as error:
        raise ModelError(f"ONNX Runtime fails: {first_line(error)}", at=model.name) from error


def least_tolerance(model: OnnxModel) -> float:
    """Where a model quantises activations, a difference in the last bit can become a whole step."""
    kinds = {node.op_type for node in model.proto.graph.node}
    quantises = any(kind.startswith(("Quantize", "DynamicQuantize")) for kind in kinds)
    return _WHOLE_STEPS if quantises else 0.0
