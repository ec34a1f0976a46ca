"""What PyTorch makes of a model, and of each module in it."""

from typing import Any

from tilecast.errors import ModelError, first_line
from tilecast.ir.dtypes import Array


def run_with_hooks(model: Any, example: Any) -> tuple[Any, dict[str, list[Array]]]:
    """Its result, and the tensors that each module returned."""
    from tilecast.frontends.pytorch.eager import eager  # torch is an extra

    with eager(model) as run:
        try:
            return run.with_modules(example)
        except Exception as error:
            raise ModelError(f"the model fails on these inputs: {first_line(error)}") from error
