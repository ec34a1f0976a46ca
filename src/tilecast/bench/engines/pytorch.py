"""PyTorch, eager and compiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tilecast.bench.engines.job import Job, TimedCall

if TYPE_CHECKING:
    import torch


def eager(job: Job) -> TimedCall:
    return _calling(*_at_its_best(job), job)


def inductor(job: Job, mode: str | None = None) -> TimedCall:
    import torch

    from tilecast.frontends.pytorch.internals import configure_inductor

    # Past the limit, a new shape would silently run eagerly.
    configure_inductor(freezing=True, recompile_limit=1024)
    module, inputs = _at_its_best(job)
    return _calling(torch.compile(module, dynamic=False, mode=mode), inputs, job)


def _at_its_best(job: Job) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    """Convolutions are fastest channels-last, and a GPU with its weights converted once."""
    import torch

    module, inputs = job.model.module.to(job.device), job.tensors()
    dtype = getattr(torch, job.precision) if job.device == "cuda" else torch.float32
    if job.device == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        module = module.to(dtype)
    if "pixel_values" not in inputs:
        return module, inputs
    layout = {"memory_format": torch.channels_last}
    return module.to(**layout), {"pixel_values": inputs["pixel_values"].to(dtype, **layout)}


def _calling(module: torch.nn.Module, inputs: dict[str, torch.Tensor], job: Job) -> TimedCall:
    import torch

    is_mixed = (job.device, job.precision) == ("cpu", "bfloat16")

    def call() -> Sequence[torch.Tensor]:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            return [output.float() for output in module(**inputs).to_tuple()]

    return call
