"""New weights for a pipeline. An adapter is merged in, so what it covers is kept to take it off."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import Array
from tilecast.pipelines.pipeline import Pipeline
from tilecast.runtime.files import PathLike
from tilecast.runtime.weights.sources import Source, SourceWeights
from tilecast.runtime.weights.updates import checked_update
from tilecast.serving.lora import merged_adapter


class LiveWeights:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._sources = pipeline, pipeline._module.weights.sources
        self._covered = SourceWeights()  # as they were before the adapter; on disk

    def prepared(self, given: Mapping[str, Any] | PathLike | None) -> Callable[[], None]:
        """Reads and checks them while requests go on, and gives the step that puts them in."""
        names, covered = self._sources.names(), SourceWeights()
        if isinstance(given, str | os.PathLike) and os.path.isdir(given):
            given = self._with_adapter(Path(given))
            covered = SourceWeights.of(([name], Source(self._base(name))) for name in given)
        checked = checked_update(self._sources, {} if given is None else given)
        new = {names[source][0]: tensor for source, tensor in checked.items()}
        for name in (name for name, tensor in new.items() if np.isnan(tensor).any()):
            raise InputError(f"weight {name!r} has values that are not numbers")
        restored = {name: self._covered[name] for name in self._covered.by_name}

        def update() -> None:
            self._pipeline.update_weights(restored | new)
            self._covered = covered

        return update

    def _with_adapter(self, folder: Path) -> dict[str, Array]:
        """PEFT unties what it adapts, which a compiled model cannot do."""
        names, changed = self._sources.names(), {}
        for name, tensor in merged_adapter(folder, self._base).items():
            base = self._base(name)
            if len(tied := names[self._sources.by_name[name]]) == 1:
                changed[name] = tensor
            elif not np.array_equal(tensor, base):
                problem = f"the adapter changes {name!r}, but {' and '.join(tied)} are tied"
                raise InputError(problem, fix="serve a checkpoint that has it merged")
        return changed

    def _base(self, name: str) -> Array:
        if name not in self._sources.by_name:
            fix = "give an adapter that was trained on this model"
            raise InputError(f"the model has no weight {name!r}", fix=fix)
        return (self._covered if name in self._covered.by_name else self._sources)[name]
