"""Keeps a captured step in the cache, since exporting a language model takes a long while."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.mapped import weight_of
from tilecast.hub.generation.step import import_step
from tilecast.ir.ops.sources import weight_names
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.module import Function, ImportedModel
from tilecast.runtime.tcast.functions import read_function, write_function


def cached_step(
    model: Any, inputs: Mapping[str, Any], key: str | None, fallback: bool = False
) -> ImportedModel:
    """As `import_step`. `key` stands for the model, less its weights, and the kind of inputs."""
    if key is None:
        return import_step(model, inputs, fallback)
    tensors = dict(model.named_parameters(remove_duplicate=False))
    tensors |= model.named_buffers(remove_duplicate=False)
    entry = CacheEntry.of("graphs", key)

    if (data := entry.read()) is not None:
        function = read_function(json.loads(bytes(data)))
        weights = {name: weight_of(tensors[name], name) for name in weight_names(function.graph)}
        return ImportedModel(function.graph, weights, function.signature, function.assemble)

    step = import_step(model, inputs, fallback)
    if step.weights.keys() <= tensors.keys():  # a constant that export found has no name to go by
        with suppress(UnsupportedError):
            stored = write_function(Function(step.graph, step.signature, step.assemble))
            entry.write(json.dumps(stored).encode())
    return step
