"""One entry of a benchmark: a model, at one batch size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tilecast.bench.generation_workload import GenerationWorkload
from tilecast.bench.inputs import InputSpec
from tilecast.bench.onnx_file import OnnxFile, OnnxWorkload
from tilecast.bench.workload import HubModel, Workload
from tilecast.errors import OptionError


@dataclass(frozen=True)
class ModuleFile:
    """StableHLO, and the safetensors file that holds any of its arguments that are weights."""

    path: Path
    function: str = "main"
    weights: Path | None = None


@dataclass(frozen=True)
class Download:
    url: str
    function: str


@dataclass(frozen=True)
class Script:
    """A user's function that gives `apply(params, *inputs)` in JAX, and those parameters."""

    path: Path
    function: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class BenchCase:
    name: str
    family: str
    batch: int
    source: HubModel | ModuleFile | Download | Script | OnnxFile
    inputs: tuple[InputSpec, ...] | Workload | OnnxWorkload | GenerationWorkload
    is_stablehlo: bool = True  # whether tilecast compiles StableHLO, and not the source itself
    tags: tuple[str, ...] = ()
    gflop: float | None = None  # for one sample

    @staticmethod
    def of(workload: Workload) -> "BenchCase":
        model, batch = workload.model, workload.batch
        return BenchCase(str(workload), model, batch, HubModel(model), workload, is_stablehlo=False)

    @staticmethod
    def of_generation(workload: GenerationWorkload) -> "BenchCase":
        name = str(workload)
        return BenchCase(name, name, 1, HubModel(workload.model), workload, is_stablehlo=False)

    @staticmethod
    def of_onnx(path: str, inputs: OnnxWorkload) -> "BenchCase":
        source = OnnxFile(Path(path).absolute())
        return BenchCase(f"{path}, {inputs}", path, inputs.batch, source, inputs, False)

    @property
    def is_onnx(self) -> bool:
        return isinstance(self.source, OnnxFile)

    @property
    def has_pytorch_model(self) -> bool:
        return isinstance(self.source, HubModel)

    @property
    def padding_removed_by_hand(self) -> str | None:
        """How a user of a peer would go about that, if there is any padding."""
        if isinstance(self.inputs, GenerationWorkload):
            return None
        if isinstance(self.inputs, OnnxWorkload):
            return "sorted" if self.inputs.shortest else None
        if not isinstance(self.inputs, Workload):
            return "sorted" if any(value.is_mask for value in self.inputs) else None
        if self.inputs.question is not None:
            return "trimmed"
        return "sorted" if self.inputs.shortest else None


def select(
    cases: Sequence[BenchCase], names: Sequence[str], tags: Sequence[str], batches: Sequence[int]
) -> list[BenchCase]:
    """Those with any of the names, all of the tags and any of the batch sizes."""
    named = {case.name for pattern in names for case in _named(cases, pattern)}
    chosen = [
        case
        for case in cases
        if (not names or case.name in named)
        and set(tags) <= set(case.tags)
        and (not batches or case.batch in batches)
    ]
    if not chosen:
        raise OptionError("no entry passes the filters", fix="see the entries with --list alone")
    return chosen


def _named(cases: Sequence[BenchCase], pattern: str) -> list[BenchCase]:
    """A whole name is only itself, and a part starts a word: so T5 does not bring RESNET50."""
    part = f"*[!a-z0-9]{pattern.lower()}*"
    whole = [case for case in cases if case.name.lower() == pattern.lower()]
    found = whole or [it for it in cases if fnmatchcase(f" {it.name.lower()}", part)]
    if not found:
        raise OptionError(f"no entry is named {pattern!r}", fix="see the entries with --list alone")
    return found
