"""A model as a front end hands it over."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.runtime.signature import Signature


@dataclass(frozen=True)
class ImportedModel:
    graph: Graph
    weights: Mapping[str, Array]  # may be the model's own memory, so copy before returning
    signature: Signature
    assemble: Callable[[Sequence[Any]], Any]  # the graph's outputs, in the model's structure
