"""Keeps a captured step in the cache, since exporting a language model takes a long while."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
import transformers

from tilecast.errors import UnsupportedError
from tilecast.hub.generation.step import import_step
from tilecast.ir.ops.sources import weight_names
from tilecast.runtime.cache import Entry
from tilecast.runtime.model import ImportedModel
from tilecast.runtime.tcast.graphs import read_graph, write_graph
from tilecast.runtime.tcast.results import read_result, write_result
from tilecast.runtime.tcast.signatures import read_signature, write_signature
from tilecast.runtime.tensors import to_numpy


def recall_step(model: Any, inputs: Mapping[str, Any], kind: str) -> ImportedModel:
    """As `import_step`. The graph follows from the class, the config and the `kind` of inputs."""
    tensors = dict(model.named_parameters(remove_duplicate=False))
    tensors |= model.named_buffers(remove_duplicate=False)
    first_names = {id(it): name for name, it in reversed(tensors.items())}
    layout = [(name, first_names[id(it)], it.dtype, it.shape) for name, it in tensors.items()]
    settings = model.config.to_json_string(use_diff=False), model.config._attn_implementation
    versions = torch.__version__, transformers.__version__
    entry = Entry.of("graphs", type(model), settings, layout, versions, kind)

    if (data := entry.read()) is not None:
        stored, signature, result = json.loads(bytes(data))
        graph = read_graph(stored)
        weights = {name: to_numpy(tensors[name], name) for name in weight_names(graph)}
        assemble = read_result(result, len(graph.outputs))
        return ImportedModel(graph, weights, read_signature(signature, graph), assemble)

    step = import_step(model, inputs)
    if step.weights.keys() <= tensors.keys():  # a constant that export found has no name to go by
        with suppress(UnsupportedError):
            result = write_result(step.assemble, len(step.graph.outputs))
            parts = write_graph(step.graph), write_signature(step.signature), result
            entry.write(json.dumps(parts).encode())
    return step
