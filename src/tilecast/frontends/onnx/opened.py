"""A model that has been read. Naming it does not import `onnx`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

    from tilecast.frontends.onnx.tensors import TensorReader


@dataclass(frozen=True)
class OnnxModel:
    proto: onnx.ModelProto
    path: Path | None
    tensors: TensorReader

    @property
    def name(self) -> str:
        return str(self.path or "the ONNX model")


def path_of(model: object) -> Path | None:
    if isinstance(model, OnnxModel):
        return model.path
    return Path(os.fsdecode(model)) if isinstance(model, str | os.PathLike) else None
