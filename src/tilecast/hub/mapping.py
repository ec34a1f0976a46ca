"""Loads a model on its checkpoint's mapped files. transformers renames and converts as always."""

from pathlib import Path
from typing import Any

import torch
import transformers

from tilecast.errors import FileError, ModelError
from tilecast.frontends.pytorch.mapped import MappedParameter, values_of
from tilecast.hub.checkpoint import CONFIG, Checkpoint
from tilecast.ir.dtypes import BF16, F16, F32
from tilecast.runtime.files import Extent, open_safetensors
from tilecast.runtime.tensors import to_torch
from tilecast.runtime.weights.sources import Source

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_GENERATION_CONFIG = "generation_config.json"
# Settings that make transformers read other files, or read them in another way.
_SPECIAL = "transformers_weights", "extra_files"


def stored_tensors(checkpoint: Checkpoint, config: Any) -> dict[str, Extent] | None:
    """None for a checkpoint that only transformers can read, such as a pickled one."""
    is_special = (getattr(config, name, None) for name in _SPECIAL)
    if any(is_special) or not (paths := _shards(checkpoint)):
        return None
    try:
        return {
            name: extent
            for path in paths
            for name, extent in open_safetensors(path).tensors.items()
        }
    except FileError:  # transformers may know its types, or else says what is wrong
        return None


def mapped_model(
    loader: Any, checkpoint: Checkpoint, config: Any, state: dict[str, torch.Tensor]
) -> tuple[Any, dict[str, Any]]:
    """The model in float32, and transformers' report on it. `loader` may be an auto class."""
    with torch.device("meta"):
        skeleton = _built(loader, config, checkpoint)
    model, report = type(skeleton).from_pretrained(
        None,
        config=skeleton.config,
        state_dict=state,
        dtype=torch.float32,
        output_loading_info=True,
    )
    for name, _ in skeleton.named_buffers(remove_duplicate=False):
        _keep_as_buffer(model, name)
    model.name_or_path = model.config.name_or_path = checkpoint.name
    if model.can_generate() and not checkpoint.is_gguf:
        model.generation_config = _generation_config(checkpoint)
    return model, report


def _shards(checkpoint: Checkpoint) -> list[Path]:
    if (whole := checkpoint.file(_WEIGHTS)) is not None:
        return [whole]
    if not checkpoint.file(_INDEX):
        return []
    index, paths = checkpoint.json(_INDEX), []
    for name in sorted(set(index["weight_map"].values())):
        if (path := checkpoint.file(name)) is None:
            problem = f"cannot load {checkpoint.name!r}: the shard {name} is missing"
            raise ModelError(problem, fix="copy or download it again")
        paths.append(path)
    return paths


def _built(loader: Any, config: Any, checkpoint: Checkpoint) -> Any:
    if issubclass(loader, transformers.PreTrainedModel):
        is_own = type(config) is loader.config_class
        own = (
            config
            if is_own
            else loader.config_class.from_pretrained(checkpoint.name, **checkpoint.where)
        )
        return loader(own)
    return loader.from_config(
        config, trust_remote_code=checkpoint.trust_remote_code, dtype=torch.float32
    )


def tensor_at(extent: Extent) -> torch.Tensor:
    widened_to = F32 if extent.dtype in (F16, BF16) else None
    return tensor_of(Source(extent, widened_to=widened_to, is_in_checkpoint=True))


def tensor_of(source: Source) -> torch.Tensor:
    """Vectors are small, and model code often looks at them."""
    if len(source.shape) < 2 or not source.nbytes or source.dtype != F32:
        return to_torch(source.read().copy())
    return MappedParameter.of(source)


def _keep_as_buffer(model: torch.nn.Module, name: str) -> None:
    """Torch takes whatever is a `Parameter` for one, though a buffer was there before."""
    path, _, own = name.rpartition(".")
    owner = model.get_submodule(path)
    if type(mapped := getattr(owner, own, None)) is MappedParameter:
        delattr(owner, own)
        owner.register_buffer(own, values_of(mapped))


def _generation_config(checkpoint: Checkpoint) -> Any:
    """Older checkpoints have those settings in the model's own config."""
    load = transformers.GenerationConfig.from_pretrained
    if checkpoint.json(_GENERATION_CONFIG) is not None:
        return load(checkpoint.name, **checkpoint.where)
    return load(checkpoint.name, CONFIG, _from_model_config=True, **checkpoint.where)
