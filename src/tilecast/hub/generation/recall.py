"""Keeps a captured step in the cache, since exporting a language model takes a long while."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.hub.generation.step import import_step
from tilecast.ir.ops.sources import weight_names
from tilecast.runtime.cache import Entry
from tilecast.runtime.model import ImportedModel
from tilecast.runtime.tcast.graphs import read_graph, write_graph
from tilecast.runtime.tcast.results import read_result, write_result
from tilecast.runtime.tcast.signatures import read_signature, write_signature
from tilecast.runtime.tensors import to_numpy


def recall_step(model: Any, inputs: Mapping[str, Any], key: str | None) -> ImportedModel:
    """As `import_step`. `key` stands for the model, less its weights, and the kind of inputs."""
    if key is None:
        return import_step(model, inputs)
    tensors = dict(model.named_parameters(remove_duplicate=False))
    tensors |= model.named_buffers(remove_duplicate=False)
    entry = Entry.of("graphs", key)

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
