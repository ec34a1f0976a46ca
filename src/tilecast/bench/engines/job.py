"""What an engine is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tilecast.bench.case import ModuleFile
from tilecast.bench.onnx_file import OnnxFile
from tilecast.ir.dtypes import Array
from tilecast.runtime.tensors import to_torch

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel

TimedCall: TypeAlias = Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class Loaded:
    """A PyTorch model."""

    module: PreTrainedModel
    digest: str  # of its config and weights


@dataclass(frozen=True)
class Job:
    source: Loaded | ModuleFile | OnnxFile
    arrays: dict[str, Array]
    folder: Path  # for what the engine compiles; an earlier run may have left some of that here
    threads: int
    device: str = "cpu"
    precision: str = "float32"  # tilecast's, or one of a peer's coarser modes
    skip_padding: bool = False
    calibration: Sequence[dict[str, Array]] = ()  # batches that are at least as large as `arrays`

    @property
    def model(self) -> Loaded:
        assert isinstance(self.source, Loaded)
        return self.source

    @property
    def file(self) -> ModuleFile:
        assert isinstance(self.source, ModuleFile)
        return self.source

    def tensors(self) -> dict[str, torch.Tensor]:
        import torch  # noqa: F401  (`to_torch` expects it loaded)

        return {name: to_torch(it).to(self.device) for name, it in self.arrays.items()}
