"""/admin/weights."""

import asyncio
import os
from pathlib import Path
from typing import Any

from tilecast.serving.http.bodies import Body
from tilecast.serving.http.failures import Refusal
from tilecast.serving.http.models import Models
from tilecast.serving.lora import ADAPTER_FILES


class _WeightsBody(Body):
    path: str | None = None
    unload: bool = False


async def load_weights(folder: Path, models: Models, data: bytes) -> dict[str, Any]:
    body = _WeightsBody.parsed(data)
    if body.unload == (body.path is not None):
        raise Refusal(400, "give either a path, or unload to take the adapter off", param="path")
    if body.model is None and len(models.all) > 1:
        raise Refusal(400, "the server has several models; name one", param="model")
    model = models.chosen(body.model)
    path = None if body.path is None else _inside(folder, body.path)
    await asyncio.to_thread(model.engine.update_weights, path)
    return {"model": model.name, "weight_updates": model.engine.weight_updates}


def _inside(folder: Path, name: str) -> Path:
    """Links are followed first. The answer is the same whether or not a file outside exists."""
    try:
        root, path = _real(folder), _real(folder / name)
        files = [_real(path / file) for file in ADAPTER_FILES] if path.is_dir() else []
        if path.exists() and all(file.is_relative_to(root) for file in (path, *files)):
            return path
    except (OSError, ValueError):
        pass
    raise Refusal(400, f"the folder of weights has no {name!r:.100}", param="path")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
