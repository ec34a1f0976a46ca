"""Loads models and their preprocessors, by name or from a folder."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from tilecast.errors import ModelError
from tilecast.extras import require_extra
from tilecast.hub.diagnosis import load_failure

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_IMAGE_SIDE = 224  # unless the config says


def load(auto_class: str, name: str, **options: Any) -> Any:
    """`transformers.<auto_class>.from_pretrained`, failing with one clear line."""
    require_extra("torch", "torch", "transformers")
    import transformers

    try:
        return getattr(transformers, auto_class).from_pretrained(
            name, trust_remote_code=False, **options
        )
    except Exception as error:
        raise load_failure(name, error) from error


def load_config(name: str) -> PreTrainedConfig:
    return load("AutoConfig", name)


def load_model(auto_class: str, name: str) -> PreTrainedModel:
    """In float32, however it is stored. No layer may be left with random weights."""
    require_extra("torch", "torch")
    import torch

    with torch.inference_mode(False):  # or torch would not count later writes to the weights
        model, report = load(auto_class, name, dtype="float32", output_loading_info=True)
    missing = report["missing_keys"]
    if any(it.startswith("pooler.") for it in missing) and _may_lack_a_pooler(model):
        model.pooler = None
    # A missing layer lacks its matrix. A lone vector, as training may add, keeps its default.
    state = model.state_dict()
    if untrained := sorted(it for it in missing if it in state and state[it].ndim > 1):
        problem = f"{name!r} has no trained {untrained[0]}, which {type(model).__name__} needs"
        raise ModelError(problem, fix="use a model that was fine-tuned for this task")
    return model.eval()


def _may_lack_a_pooler(model: PreTrainedModel) -> bool:
    return "add_pooling_layer" in inspect.signature(type(model)).parameters


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    """One that can pad. For a folder with no tokenizer, transformers makes one with no words."""
    tokenizer = load("AutoTokenizer", name)
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:  # T5's then has a mark for spaces
        raise ModelError(f"{name!r} has no tokenizer", fix="save one beside the model")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def context_length(config: PreTrainedConfig) -> int | None:
    """Scaled rotary embeddings reach further than the config's own number says."""
    config = config.get_text_config(decoder=True)
    factor = (getattr(config, "rope_parameters", None) or {}).get("factor") or 1
    limit = getattr(config, "max_position_embeddings", None)
    return int(limit * factor) if limit and limit > 0 else None


def image_shape(config: PreTrainedConfig) -> tuple[int, ...]:
    """Channels, height and width."""
    size = getattr(config, "image_size", None) or _IMAGE_SIDE
    sides = (size, size) if isinstance(size, int) else size
    return getattr(config, "num_channels", 3), *sides


def silence_transformers() -> None:
    """For commands, which show their own progress. Downloads keep their bars."""
    require_extra("torch", "torch", "transformers")
    import huggingface_hub
    import transformers
    from huggingface_hub.utils.tqdm import enable_progress_bars

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    enable_progress_bars()
    huggingface_hub.logging.set_verbosity_error()
