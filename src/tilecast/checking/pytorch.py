"""What PyTorch makes of a model, and of each module in it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilecast.errors import ModelError, first_line
from tilecast.ir.dtypes import Array

if TYPE_CHECKING:
    import torch

    from tilecast.frontends.pytorch.example import Example


def run_with_hooks(
    model: torch.nn.Module, example: Example
) -> tuple[object, dict[str, list[Array]]]:
    """Its result, and the tensors that each module returned."""
    from tilecast.frontends.pytorch.eager import eager  # torch is an extra

    with eager(model) as run:
        try:
            return run.with_modules(example)
        except Exception as error:
            raise ModelError(f"the model fails on these inputs: {first_line(error)}") from error
