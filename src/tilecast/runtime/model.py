"""A model before any pass: as a front end hands it over, and as a program and its file keep it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.runtime.options import Options
from tilecast.runtime.signature import Signature
from tilecast.runtime.weights.sources import SourceWeights

Assembler: TypeAlias = Callable[[Sequence[Any]], Any]  # puts outputs in the model's structure


@dataclass(frozen=True)
class ImportedModel:
    graph: Graph
    weights: Mapping[str, Array]  # may be the model's own memory, so copy before returning
    signature: Signature
    assemble: Assembler


@dataclass(frozen=True)
class Model:
    """All that a program is made from."""

    graph: Graph
    signature: Signature
    assemble: Assembler
    weights: SourceWeights
    options: Options
