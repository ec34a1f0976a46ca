"""Loads models and their preprocessors, by name or from a folder."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilecast.errors import Error, ModelError
from tilecast.extras import require_extra
from tilecast.hub.checkpoint import ADAPTER_CONFIG, CONFIG, MODULES, Checkpoint
from tilecast.hub.diagnosis import load_failure
from tilecast.hub.heads import HEADLESS, choose_class

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_IMAGE_SIDE = 224  # unless the config says
_ADAPTED_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}


@contextmanager
def loading(name: str | Checkpoint, *, needs_torch: bool = True) -> Iterator[Checkpoint]:
    """Whatever transformers or the hub raises in the block becomes one clear line."""
    if needs_torch:
        require_extra("torch", "torch", "transformers")
    checkpoint = Checkpoint(name) if isinstance(name, str) else name
    try:
        yield checkpoint
    except Error:
        raise
    except Exception as error:
        raise load_failure(checkpoint.name, error, needs_torch) from error


def load(auto_class: str, name: str | Checkpoint, **options: Any) -> Any:
    """`transformers.<auto_class>.from_pretrained`."""
    with loading(name) as checkpoint:
        import transformers

        return getattr(transformers, auto_class).from_pretrained(
            checkpoint.name,
            trust_remote_code=checkpoint.trust_remote_code,
            **checkpoint.where,
            **options,
        )


def base_of(name: str | Checkpoint) -> Checkpoint | None:
    """The model that a PEFT adapter was trained on. None if the checkpoint is no adapter."""
    with loading(name) as checkpoint:
        if checkpoint.file(CONFIG) or not (adapter := checkpoint.json(ADAPTER_CONFIG)):
            return None
    if not isinstance(base := adapter.get("base_model_name_or_path"), str):
        problem = f"cannot load {checkpoint.name!r}: it is an adapter that names no base model"
        raise ModelError(problem, fix="load its base model, and call load_adapter on that")
    return replace(checkpoint, name=base, revision=adapter.get("revision"), subfolder="")


def adapted_class(checkpoint: Checkpoint) -> str | None:
    """The class that a PEFT adapter was trained in, if it says. Its base may have another head."""
    adapter = checkpoint.json(ADAPTER_CONFIG) if base_of(checkpoint) else {}
    return _ADAPTED_CLASSES.get(adapter.get("task_type", ""))


def load_config(name: str | Checkpoint) -> PreTrainedConfig:
    with loading(name) as checkpoint:
        if checkpoint.is_gguf:
            from tilecast.hub.gguf.model import config_of

            return config_of(checkpoint.gguf_path())
    return load("AutoConfig", base_of(name) or name)


def load_as_saved(
    checkpoint: Checkpoint, head: str | None = None, *, may_drop_head: bool = False
) -> PreTrainedModel:
    """In the class named `head`, or else in the one that it was saved from.

    sentence-transformers saves a base model under the name of the class that it once came from.
    """
    config, named = load_config(checkpoint), head or adapted_class(checkpoint)
    chosen = choose_class(config, named, may_drop_head=may_drop_head)
    try:
        return load_model(chosen, checkpoint)
    except ModelError:
        if named or chosen == HEADLESS or not checkpoint.file(MODULES):
            raise
    return load_model(HEADLESS, checkpoint)


def load_model(auto_class: str, name: str | Checkpoint) -> PreTrainedModel:
    """In float32, however it is stored. No layer may be left with random weights."""
    with loading(name) as checkpoint:
        import torch

        with torch.inference_mode(False):  # or torch would not count later writes to the weights
            model, report = _load_weights(auto_class, checkpoint)
    name = checkpoint.name
    missing = report["missing_keys"]
    for path in {it.rpartition("pooler.")[0] for it in missing if "pooler" in it.split(".")}:
        owner = model.get_submodule(path.rstrip("."))
        # A head on a base model may need its pooler, and a decoder on an encoder never does.
        if owner in (model, getattr(model, "encoder", None)) and _may_lack_a_pooler(owner):
            owner.pooler = None
    # A missing layer lacks its matrix. A lone vector, as training may add, keeps its default.
    state = model.state_dict(keep_vars=True)
    if untrained := sorted(it for it in missing if it in state and state[it].ndim > 1):
        problem = f"{name!r} has no trained {untrained[0]}, which {type(model).__name__} needs"
        raise ModelError(problem, fix="use a model that was fine-tuned for this task")
    return model.eval()


def _load_weights(auto_class: str, checkpoint: Checkpoint) -> tuple[Any, dict[str, Any]]:
    import transformers

    from tilecast.hub.mapping import mapped_model, stored_tensors, tensor_at
    from tilecast.hub.quantised.model import quantisation_of, quantised_model

    if checkpoint.is_gguf:
        from tilecast.hub.gguf.model import model_of

        return model_of(getattr(transformers, auto_class), checkpoint)
    if base := base_of(checkpoint):
        require_extra("adapters", "peft")
        model, report = _load_weights(auto_class, base)
        where = {key: value for key, value in checkpoint.where.items() if value}
        # Older releases of transformers pass over the subfolder of a local adapter.
        inner = [where.pop("subfolder", "")] if os.path.isdir(checkpoint.name) else []
        model.load_adapter(os.path.join(checkpoint.name, *inner), adapter_kwargs=where)
        trained = checkpoint.json(ADAPTER_CONFIG).get("modules_to_save") or ()
        missing = [it for it in report["missing_keys"] if not {*it.split(".")} & {*trained}]
        return model, report | {"missing_keys": missing}
    config = load_config(checkpoint)
    if checkpoint.file(ADAPTER_CONFIG) or not (stored := stored_tensors(checkpoint, config)):
        return load(auto_class, checkpoint, dtype="float32", output_loading_info=True)
    loader = getattr(transformers, auto_class)
    if quantisation_of(config):
        return quantised_model(loader, checkpoint, config, stored)
    return mapped_model(
        loader, checkpoint, config, {name: tensor_at(it) for name, it in stored.items()}
    )


def _may_lack_a_pooler(model: PreTrainedModel) -> bool:
    return "add_pooling_layer" in inspect.signature(type(model)).parameters


def load_tokenizer(name: str | Checkpoint) -> PreTrainedTokenizerBase:
    """One that can pad. For a folder with no tokenizer, transformers makes one with no words."""
    with loading(name) as checkpoint:
        tokenizer, name = _tokenizer_of(checkpoint), checkpoint.name
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:  # T5's then has a mark for spaces
        raise ModelError(f"{name!r} has no tokenizer", fix="save one beside the model")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def _tokenizer_of(checkpoint: Checkpoint) -> Any:
    if checkpoint.is_gguf:
        from tilecast.hub.gguf.tokenizer import tokenizer_of

        return tokenizer_of(checkpoint.gguf_path())
    base = None if checkpoint.file("tokenizer_config.json") else base_of(checkpoint)
    return load("AutoTokenizer", base or checkpoint)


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
