"""transformers' records of results, as plain inputs of a program, and back."""

import sys
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import torch
from transformers.utils import ModelOutput

ENCODER_FIELD = "encoder_field_"  # what an encoder gives besides its states, such as their mask
MEDIA = "mm_encoder_outputs"  # by modality, the record from the encoder of images or videos

_CLASS, _ENCODER_CLASS = "record class", "encoder_record_class"
_FOR_THE_CALLER = "hidden_states", "attentions"  # no later layer reads these


def as_plain(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """With only tuples and dicts. `encoder_outputs` keeps its states alone, as a tuple."""
    plain = dict(inputs)
    if (encoded := plain.get("encoder_outputs")) is not None:
        plain["encoder_outputs"] = (encoded[0],)
        if isinstance(encoded, ModelOutput):
            first, *others = _fields_of(encoded).items()
            plain |= {ENCODER_FIELD + name: it for name, it in others if torch.is_tensor(it)}
            plain[_ENCODER_CLASS] = f"{_name_of(encoded)}:{first[0]}"
    if isinstance(media := plain.pop(MEDIA, None), Mapping):
        media = {modality: _record(it) for modality, it in media.items() if it is not None}
    return plain if media is None or not len(media) else plain | {MEDIA: media}


def as_records(plain: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `as_plain`."""
    inputs = dict(plain)
    if "encoder_outputs" in inputs:
        default = "transformers.modeling_outputs:BaseModelOutput:last_hidden_state"
        name, _, first = inputs.pop(_ENCODER_CLASS, default).rpartition(":")
        others = [key for key in inputs if key.startswith(ENCODER_FIELD)]
        given = {key.removeprefix(ENCODER_FIELD): inputs.pop(key) for key in others}
        given[first] = inputs["encoder_outputs"][0]
        inputs["encoder_outputs"] = _class_named(name)(**given)
    if isinstance(inputs.get(MEDIA), Mapping):
        inputs[MEDIA] = {modality: _rebuilt(it) for modality, it in inputs[MEDIA].items()}
    return inputs


def _record(record: Any) -> Any:
    if not isinstance(record, ModelOutput):
        return record
    return {_CLASS: _name_of(record), **_fields_of(record)}


def _rebuilt(plain: Any) -> Any:
    if not isinstance(plain, Mapping) or _CLASS not in plain:
        return plain
    return _class_named(plain[_CLASS])(**{key: it for key, it in plain.items() if key != _CLASS})


def _fields_of(record: ModelOutput) -> dict[str, Any]:
    names = (field.name for field in fields(record) if field.name not in _FOR_THE_CALLER)
    return {name: getattr(record, name) for name in names if getattr(record, name) is not None}


def _name_of(record: ModelOutput) -> str:
    return f"{type(record).__module__}:{type(record).__name__}"


def _class_named(name: str) -> Any:
    module, _, own = name.partition(":")
    return getattr(sys.modules[module], own)
