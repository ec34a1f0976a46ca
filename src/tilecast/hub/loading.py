"""Loads models and their preprocessors, by name or from a folder."""

from typing import Any

from tilecast.errors import ModelError, first_line
from tilecast.extras import require_extra


def load(auto_class: str, name: str, **options: Any) -> Any:
    """`transformers.<auto_class>.from_pretrained`, failing with one clear line."""
    require_extra("torch", "torch", "transformers")
    import transformers

    try:
        return getattr(transformers, auto_class).from_pretrained(
            name, trust_remote_code=False, **options
        )
    except Exception as error:
        fix = "give a Hugging Face model's name, with the network up, or a folder that holds one"
        raise ModelError(f"cannot load {name!r}: {first_line(error)}", fix=fix) from error


def load_model(auto_class: str, name: str, trained: bool = True) -> Any:
    """In float32, however it is stored. If `trained`, no weight may be left at random."""
    model, report = load(auto_class, name, dtype="float32", output_loading_info=True)
    if trained and (missing := sorted(report["missing_keys"])):
        problem = f"{name!r} has no trained {missing[0]}, which {type(model).__name__} needs"
        raise ModelError(problem, fix="use a model that was fine-tuned for this task")
    return model.eval()


def saved_class(name: str) -> str:
    """The class of transformers that a checkpoint was saved from."""
    saved, *_ = load("AutoConfig", name).architectures or ["AutoModel"]
    return saved


def is_model_class(name: object) -> bool:
    import transformers

    found = getattr(transformers, str(name), None)
    is_auto = str(name).startswith("AutoModel")
    return isinstance(found, type) and (is_auto or issubclass(found, transformers.PreTrainedModel))


def context_length(config: Any) -> int | None:
    """Scaled rotary embeddings reach further than the config's own number says."""
    config = config.get_text_config(decoder=True)
    factor = (getattr(config, "rope_parameters", None) or {}).get("factor", 1)
    limit = getattr(config, "max_position_embeddings", None)
    return int(limit * factor) if limit and limit > 0 else None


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
