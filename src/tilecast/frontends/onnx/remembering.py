"""Keeps a file's import in the cache, so that a second start neither parses nor translates it.

Only the graph is kept. The weights are extents of the model's own files.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilecast.ir.dtypes import Array, DType
from tilecast.ir.graph import Graph
from tilecast.ir.ops.sources import label_of
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.files import Extent, identity_of, reopened
from tilecast.runtime.module import ImportedModel
from tilecast.runtime.remembered import remembered
from tilecast.runtime.signature import Guard, Signature
from tilecast.runtime.weights.sources import Source


class Place(NamedTuple):
    """Where a tensor lies in the file at a path."""

    path: str
    start: int
    size: int
    dtype: DType
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Translated:
    """A model's graph, in a form that can be pickled."""

    graph: Graph
    guards: list[Guard]
    weights: Mapping[str, Array | Place]
    identities: Mapping[str, tuple[int, ...]]  # of each file that was read, by its path

    @property
    def signature(self) -> Signature:
        tensors = {label_of(slot): slot.type for slot in self.graph.inputs}
        return Signature(Parameters(tuple(tensors)), tensors, {}, self.guards)

    def opened(self) -> ImportedModel | None:
        """None if any of its files is no longer what it was."""
        if (files := reopened(self.identities)) is None:
            return None

        def weight(stored: Array | Place) -> Any:
            if not isinstance(stored, Place):
                return stored
            return Source(Extent(files[stored.path], *stored[1:]), is_in_checkpoint=True)

        weights = {name: weight(stored) for name, stored in self.weights.items()}
        return ImportedModel(self.graph, weights, self.signature, tuple)


def recalled(
    path: Path, inputs: object, translate: Callable[[], Translated]
) -> ImportedModel | None:
    """The import of a file, from the cache if it is there. Of an example, only types count."""
    if (types := _types_of(inputs)) is None or not os.path.isfile(path):
        return None

    def kept_for(*files: str) -> Translated:
        key = "onnx", _installation(), [(it, identity_of(os.stat(it))) for it in files], types
        return remembered(key, translate, lambda made: [made.graph])

    first = kept_for(str(path.absolute()))
    if (imported := first.opened()) or not all(map(os.path.isfile, first.identities)):
        return imported
    return kept_for(*first.identities).opened()  # only its external data has changed


def _installation() -> tuple[int, ...] | None:
    """Stands for the version of `onnx`, which gives functions' bodies and is slow to import."""
    spec = PathFinder.find_spec("onnx")
    origin = spec.origin if spec else None
    return identity_of(os.stat(origin)) if origin and os.path.isfile(origin) else None


def _types_of(inputs: object) -> str | None:
    """None for an example of anything but arrays."""
    inputs = (inputs,) if isinstance(inputs, np.ndarray) else inputs
    example = dict(enumerate(inputs)) if isinstance(inputs, tuple | list) else inputs
    if isinstance(example, Mapping) and all(type(x) is np.ndarray for x in example.values()):
        return repr([(name, x.dtype, x.shape) for name, x in example.items()])
    return "" if inputs is None else None
