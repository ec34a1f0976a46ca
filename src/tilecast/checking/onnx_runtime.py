"""What ONNX Runtime makes of an ONNX model, and how far that can be relied on."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilecast.checking.comparison import compare
from tilecast.errors import ModelError, first_line
from tilecast.extras import require_extra
from tilecast.frontends.bound_weights import bound_weights
from tilecast.frontends.onnx.opened import OnnxModel
from tilecast.ir.dtypes import Array

if TYPE_CHECKING:
    import onnx

_ONLY_FATAL = 4  # a level of its log; errors are raised as well
_QUANTISERS = "QuantizeLinear", "DynamicQuantize"  # the starts of their names
_SHAKE = 1e-3  # above any float product's error, and a quarter of a step at the end of the range
_MARGIN = 1.5  # since one shaken run is one sample


@dataclass(frozen=True)
class OnnxReference:
    model: OnnxModel
    inputs: Mapping[str, Array]
    weights: Any = None
    threads: int = 0

    @cached_property
    def outputs(self) -> tuple[Array, ...]:
        """The optimiser is off, so that the graph runs as it is written."""
        return self._run(self.model.proto, is_optimised=False)

    def least_tolerance(self) -> float:
        """Where a model quantises activations, a difference in the last bit can become a whole
        step. What that does to its outputs is measured, by shaking what it quantises."""
        if not any(map(_quantises, _graphs_in(self.model.proto.graph))):
            return 0.0
        shaken = copy.deepcopy(self.model.proto)
        for graph in _graphs_in(shaken.graph):
            _shake(graph)
        return _MARGIN * self._distance_to(shaken)

    def difference_from_itself(self) -> float:
        """With its optimiser on, which changes only how it rounds."""
        return self._distance_to(self.model.proto)

    def _distance_to(self, proto: onnx.ModelProto) -> float:
        report = compare(self.outputs, self._run(proto, True), tolerance=sys.float_info.max)
        errors = (tensor.relative_error for tensor in report.tensors if not tensor.problem)
        return max((error for error in errors if error >= 0), default=0.0)  # and so not NaN

    def _run(self, proto: onnx.ModelProto, is_optimised: bool) -> tuple[Array, ...]:
        require_extra("bench", "onnxruntime")
        import onnxruntime

        from tilecast.frontends.onnx.inputs import arrays_for, inputs_of

        types, path = inputs_of(proto.graph), self.model.path
        feed = arrays_for(types, {**bound_weights(self.weights, [*types]), **self.inputs})
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _ONLY_FATAL, self.threads
        if is_optimised:  # or its products of bytes saturate on x86 without VNNI
            options.add_session_config_entry("session.x64quantprecision", "1")
        else:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        is_changed = proto is not self.model.proto
        if path and is_changed:
            setting = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(setting, _follow_links(proto, path))
        source = path if path and not is_changed else proto.SerializeToString()
        try:
            session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
            return tuple(session.run(None, feed))
        except Exception as error:
            problem = f"ONNX Runtime fails: {first_line(error)}"
            raise ModelError(problem, at=self.model.name) from error


def _graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    from tilecast.frontends.onnx.ordering import subgraphs_of

    for node in graph.node:
        for inner in subgraphs_of(node):
            yield from _graphs_in(inner)
    yield graph


def _follow_links(proto: onnx.ModelProto, path: Path) -> str:
    """Point its external data at the real files, and give the folder that they start from.

    ONNX Runtime follows no link out of the folder of a model that it is given as bytes.
    """
    tensors = (tensor for graph in _graphs_in(proto.graph) for tensor in graph.initializer)
    entries = [entry for own in tensors for entry in own.external_data if entry.key == "location"]
    files = [(path.parent / entry.value).resolve() for entry in entries]
    folder = os.path.commonpath([file.parent for file in files or [path.absolute()]])
    for entry, file in zip(entries, files, strict=True):
        entry.value = str(file.relative_to(folder))
    return folder


def _quantises(graph: onnx.GraphProto) -> bool:
    return any(node.op_type.startswith(_QUANTISERS) for node in graph.node)


def _shake(graph: onnx.GraphProto) -> None:
    from onnx.helper import make_node

    low, high = 1 - _SHAKE, 1 + _SHAKE
    for at, node in reversed([*enumerate(graph.node)]):
        if node.op_type.startswith(_QUANTISERS):
            x, noise, shaken = node.input[0], f"noise {node.output}", f"shaken {node.output}"
            node.input[0] = shaken
            draw = make_node("RandomUniformLike", [x], [noise], low=low, high=high, seed=1.0 + at)
            graph.node.insert(at, make_node("Mul", [x, noise], [shaken]))
            graph.node.insert(at, draw)
