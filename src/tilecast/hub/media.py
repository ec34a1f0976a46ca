"""Images and videos in prompts. Their encoder is a program of its own, as `generate` runs it."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import torch

from tilecast.frontends.pytorch.known_values import KnownValues

PREPARE = "_prepare_multimodal_encoder_kwargs_for_generation"
_MOST_SIZES = 3  # in a row of a table that describes images: frames, height and width

# Takes the name of the model's method, and its arguments.
Encode = Callable[[str, dict[str, Any]], Any]


def with_media_encoded(model: Any, inputs: dict[str, Any], encode: Encode) -> dict[str, Any]:
    """With features in the place of pixels. transformers says which arguments go where."""

    def compiled(name: str) -> Callable[..., Any]:
        return wraps(getattr(model.base_model, name))(lambda **given: encode(name, given))

    names = (f"get_{modality}_features" for modality in ("image", "video"))
    encoders = {name: compiled(name) for name in names if hasattr(model.base_model, name)}
    view = SimpleNamespace(
        base_model=SimpleNamespace(**encoders), input_modalities=model.input_modalities
    )
    return getattr(type(model.__wrapped__), PREPARE)(view, inputs)


def takes_media(model: Any) -> bool:
    if not hasattr(model, PREPARE) or model.config.is_encoder_decoder:
        return False
    return model._supports_mm_encoder_outputs()


def split_off_sizes(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Tables of the images' sizes, and the other inputs. Python code reads the tables."""
    tables = {name: it for name, it in inputs.items() if _is_table_of_sizes(it)}
    return tables, {
        name: it for name, it in inputs.items() if name not in tables and it is not None
    }


def encoder_of(source: Any, name: str, tables: Mapping[str, Any]) -> Callable[..., Any]:
    """A forward method that runs one encoder, for images of those sizes."""

    def forward(**inputs: Any) -> Any:
        method = partial(getattr(source.base_model, name), **inputs)
        if not tables:
            return method()
        with KnownValues() as known:
            return method(**{key: known.constant(table) for key, table in tables.items()})

    return forward


def with_positions(model: Any, inputs: dict[str, Any], cache: Any) -> dict[str, Any]:
    """Where tokens have a position on several axes, Python works those out from the images."""
    compute = getattr(model.base_model, "compute_3d_position_ids", None)
    tokens = inputs.get("input_ids", inputs.get("inputs_embeds"))
    if compute is None or "position_ids" in inputs or not isinstance(tokens, torch.Tensor):
        return inputs
    batch, new = tokens.shape[:2]
    known = {**inputs, "inputs_embeds": torch.empty(batch, new, 0)}
    known |= dict.fromkeys(["cache", "past_key_values"], cache)
    positions = compute(**{name: known.get(name) for name in inspect.signature(compute).parameters})
    if positions is None:
        past = 0 if cache is None else int(cache.get_seq_length())
        positions = torch.arange(past, past + new).expand(batch, new)
    return inputs | {"position_ids": positions[..., -new:]}


def with_media_results(result: Any, media: Mapping[str, Any]) -> Any:
    """A program gets, and so gives back, only the parts of the encoders' results that it needs."""
    for modality, record in media.items():
        if f"{modality}_outputs" in getattr(result, "__dataclass_fields__", ()):
            setattr(result, f"{modality}_outputs", record)
    return result


def _is_table_of_sizes(given: Any) -> bool:
    if not torch.is_tensor(given) or given.dtype not in (torch.int32, torch.int64):
        return False
    return given.ndim == 1 or (given.ndim == 2 and given.shape[1] <= _MOST_SIZES)
