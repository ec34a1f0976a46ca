"""Merges a LoRA adapter, as PEFT saves it, into a model's weights."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tilecast.errors import FileError, InputError, UnsupportedError, first_line
from tilecast.ir.dtypes import F32, Array
from tilecast.runtime.files import open_safetensors

ADAPTER_FILES = _CONFIG, _TENSORS = "adapter_config.json", "adapter_model.safetensors"
_FACTOR = re.compile(r"(.+)\.lora_(?:(embedding)_)?([AB])(?:\.weight)?")
_MERGE_IT = "merge it with PEFT, and load the merged weights"
# Settings that are followed here, or that change nothing once the tensors are saved.
_UNDERSTOOD = {
    *("alpha_pattern", "auto_mapping", "base_model_name_or_path", "bias", "eva_config"),
    *("exclude_modules", "fan_in_fan_out", "inference_mode", "init_lora_weights", "layers_pattern"),
    *("layers_to_transform", "lora_alpha", "lora_dropout", "megatron_core", "modules_to_save"),
    *("peft_type", "peft_version", "qalora_group_size", "r", "rank_pattern", "revision"),
    *("target_modules", "task_type", "use_rslora"),
}
_STARTS_THAT_KEEP_THE_BASE = True, False, "gaussian", "eva", "orthogonal"


def merged_adapter(folder: Path, base: Callable[[str], Array]) -> dict[str, Array]:
    """The new value of each weight that the adapter changes."""
    config = _config_in(folder)
    whole: dict[str, Array] = {}  # such as a classifier that was trained with it
    factors: dict[str, dict[str, Array]] = defaultdict(dict)
    tables = set()
    for key, extent in open_safetensors(folder / _TENSORS).tensors.items():
        name = key.removeprefix("base_model.model.").replace(".base_layer.", ".")
        if found := _FACTOR.fullmatch(name):
            module, is_table, which = found.groups()
            factors[module][which] = extent.read().astype(F32)
            tables |= {module} if is_table else set()
        else:
            whole[name] = extent.read().astype(F32)

    shapes = {module: base(f"{module}.weight").shape for module in factors}
    transposed = _transposed(factors, shapes, tables, bool(config.get("fan_in_fan_out")))
    for module, pair in factors.items():
        change, name = pair["B"] @ pair["A"], f"{module}.weight"
        change *= _scale(config, module, rank=len(pair["A"]))
        weight = whole[name] if name in whole else base(name)
        if weight.shape != shapes[module]:
            raise InputError(f"the adapter's {name!r} has another shape than the model's")
        whole[name] = weight + (change.T if module in transposed else change)
    return whole


def _config_in(folder: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads((path := folder / _CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        problem = f"cannot read an adapter's settings: {first_line(error)}"
        raise FileError(problem, at=path) from None
    lacking = [name for name, value in config.items() if value and name not in _UNDERSTOOD]
    if config.get("init_lora_weights", True) not in _STARTS_THAT_KEEP_THE_BASE:
        lacking.insert(0, "init_lora_weights")
    if config.get("peft_type") != "LORA":
        lacking.insert(0, "peft_type")
    for name in lacking:
        problem = f"cannot merge an adapter whose {name} is {config.get(name)!r:.40}"
        raise UnsupportedError(problem, fix=_MERGE_IT)
    return config


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    try:
        patterns = (config.get("alpha_pattern") or {}).items()
        own = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
        alpha = float(next(own, config.get("lora_alpha", 8)))
    except (AttributeError, TypeError, ValueError, re.error) as error:
        raise FileError(f"the adapter's alpha is not valid: {first_line(error)}") from None
    return alpha / (rank**0.5 if config.get("use_rslora") else rank)


def _transposed(
    factors: Mapping[str, Mapping[str, Array]],
    shapes: Mapping[str, tuple[int, ...]],
    tables: set[str],
    by_default: bool,
) -> set[str]:
    """The modules that hold their weight inputs first, as embeddings and GPT-2's layers do.

    PEFT has not always saved that setting truly, so a square matrix follows the oblong ones.
    """
    oblong, square = {}, set()
    for module, pair in factors.items():
        a, b = ([*pair[which].shape] if which in pair else [] for which in "AB")
        are_factors = len(a) == len(b) == 2 and a[0] == b[1] > 0
        if not are_factors or sorted(shapes[module]) != sorted((b[0], a[1])):
            problem = f"the adapter's factors for {module!r} are {b} and {a}"
            raise InputError(problem, fix=f"the model has a weight of {list(shapes[module])}")
        if module in tables and shapes[module] == (a[1], b[0]):
            continue
        if a[1] == b[0]:
            square.add(module)
        else:
            oblong[module] = shapes[module][0] == a[1]
    layouts = {*oblong.values()} or {by_default}
    if square and len(layouts) > 1:
        raise UnsupportedError(f"cannot tell which way round {min(square)!r} lies", fix=_MERGE_IT)
    return tables | {name for name in oblong if oblong[name]} | (square if all(layouts) else set())
