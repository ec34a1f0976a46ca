"""Makes an entry's inputs, its StableHLO and the results to expect, in a process of its own."""

from __future__ import annotations

import pickle
import runpy
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilecast.bench import store
from tilecast.bench.case import BenchCase, ModuleFile, Script
from tilecast.bench.engines import pytorch, xla
from tilecast.bench.engines.job import Job, Loaded
from tilecast.bench.inputs import draw_all
from tilecast.bench.onnx_file import OnnxFile, OnnxWorkload
from tilecast.bench.workload import HubModel, Workload, input_names
from tilecast.checking.onnx_runtime import OnnxReference
from tilecast.errors import ModelError, OptionError, first_line
from tilecast.extras import require_extra
from tilecast.frontends.onnx.sources import open_onnx
from tilecast.ir.dtypes import Array

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_MOST_CHECKED = 32  # samples; the source model may not have the memory or the time for more


@dataclass(frozen=True)
class Referee:
    case: BenchCase
    folder: Path
    threads: int

    def write_inputs(self) -> Path:
        return _pickled(self._arrays, self.folder / "inputs")

    def write_calibration(self, samples: int) -> Path:
        assert isinstance(self.case.inputs, Workload)
        batches = self.case.inputs.calibration(self._module, samples)
        return _pickled(batches, self.folder / "calibration")

    def digest(self) -> str:
        """Of the PyTorch model."""
        return store.digest_of_model(self._module)

    def export(self) -> ModuleFile:
        require_extra("bench", "jax")
        if isinstance(self.case.source, Script):
            return store.export(*_run_script(self.case.source), self._arrays.values())
        from tilecast.bench.models import in_jax

        return store.export(*in_jax(self._module), self._arrays.values())

    def expected_from_pytorch(self) -> list[Array]:
        rows = checked_rows(self.case.batch)
        arrays = {name: array[rows] for name, array in self._arrays.items()}
        call = pytorch.eager(Job(Loaded(self._module, ""), arrays, self.folder, self.threads))
        try:
            return [*map(on_host, call())]
        except Exception as error:
            raise ModelError(f"the model fails on this input: {first_line(error)}") from error

    def expected_from_xla(self, file: ModuleFile) -> list[Array]:
        outputs = xla.set_up(Job(file, self._arrays, self.folder, self.threads))()
        return [checked_part(on_host(output), self.case.batch) for output in outputs]

    def expected_from_onnx_runtime(self) -> tuple[list[Array], float]:
        """Also the least error that must be allowed."""
        assert isinstance(self.case.source, OnnxFile)
        model = open_onnx(self.case.source.path)
        reference = OnnxReference(model, self._arrays, threads=self.threads)
        outputs = [checked_part(output, self.case.batch) for output in reference.outputs]
        return outputs, reference.least_tolerance()

    @cached_property
    def _module(self) -> PreTrainedModel:
        assert isinstance(self.case.source, HubModel)
        return self.case.source.load_quietly(self.threads)

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        inputs = self.case.inputs
        if isinstance(inputs, OnnxWorkload):
            assert isinstance(self.case.source, OnnxFile)
            return inputs.arrays(self.case.source.input_types())
        if isinstance(inputs, Workload):
            return inputs.arrays(self._module)
        assert isinstance(inputs, tuple)
        if not isinstance(self.case.source, HubModel):
            return {f"input{at}": array for at, array in enumerate(draw_all(inputs))}
        names = input_names(self._module)
        if [value.shape[:1] for value in inputs] != [(self.case.batch,)] * len(names):
            raise OptionError(f"the model takes {', '.join(names)}, each with the batch first")
        return dict(zip(names, draw_all(inputs), strict=True))


def checked_rows(batch: int) -> Array:
    """Spread from the first to the last."""
    return np.linspace(0, batch - 1, min(batch, _MOST_CHECKED)).round().astype(int)


def checked_part(output: Array, batch: int) -> Array:
    return output[checked_rows(batch)] if output.shape[:1] == (batch,) else output


def on_host(output: Any) -> Array:
    return np.asarray(output.cpu() if hasattr(output, "cpu") else output)


def _pickled(arrays: object, path: Path) -> Path:
    """NumPy's own format forgets bfloat16."""
    with path.open("wb") as file:
        pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)
    return path


def _run_script(script: Script) -> tuple[Any, Any]:
    sys.path.insert(0, str(script.path.parent))  # as when it is run by itself
    try:
        apply, params = runpy.run_path(str(script.path))[script.function](**script.arguments)
    except Exception as error:
        problem = f"{script.function!r} gave no function and parameters ({error!r})"
        raise ModelError(problem, at=script.path) from error
    return apply, params
