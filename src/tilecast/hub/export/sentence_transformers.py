"""Reads what sentence-transformers keeps beside a checkpoint: pooling, prompts and limits."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tokenizers import Tokenizer, normalizers

from tilecast.errors import ModelError, UnsupportedError
from tilecast.hub.checkpoint import MODULES, Checkpoint
from tilecast.ir.dtypes import F32, Array
from tilecast.pipelines.activations import ACTIVATIONS
from tilecast.pipelines.embedding import POOLINGS, EmbeddingSettings
from tilecast.runtime.files import open_safetensors

_ACCELERATE = "load it with sentence-transformers, and use `tilecast.accelerate`"
# Older configs have a flag for each, and join them in this order.
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_OTHER_INPUTS = "processing_kwargs", "query_length", "document_length", "query_expansion"
_OTHER_LOADING = "model_args", "tokenizer_args", "config_args"


@dataclass
class Sentences:
    """The modules around a transformer. A checkpoint without any has its tokens' mean."""

    transformer: Checkpoint
    settings: EmbeddingSettings | None = None  # None unless it pools
    longest: int | None = None
    lowers_case: bool = False
    pair_activation: str | None = None
    weights: dict[str, Array] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)

    def prepare(self, tokenizer: Tokenizer | None) -> None:
        if self.lowers_case and tokenizer:
            own = tokenizer.normalizer
            steps = [normalizers.Lowercase(), *([own] if own else [])]
            tokenizer.normalizer = normalizers.Sequence(steps)


def sentences_of(checkpoint: Checkpoint) -> Sentences:
    if not (modules := checkpoint.json(MODULES)):
        return Sentences(checkpoint)
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    is_plain = kinds[:2] == ["Transformer", "Pooling"] and {*kinds[2:]} <= {"Dense", "Normalize"}
    is_theirs = all(module["type"].startswith("sentence_transformers.") for module in modules)
    _require(is_theirs and (is_plain or kinds == ["Transformer"]), f"the modules {kinds}")
    paths = [module["path"] for module in modules]
    inner = posixpath.join(checkpoint.subfolder, paths[0]).rstrip("/")
    found = Sentences(replace(checkpoint, subfolder=inner), folders=paths)

    own = found.transformer.json("sentence_bert_config.json") or {}
    for name in (*_OTHER_INPUTS, *_OTHER_LOADING):
        _require(not own.get(name), f"the setting {name}")
    _require({*own.get("modality_config", ["text"])} == {"text"}, "inputs other than plain text")
    found.longest, found.lowers_case = own.get("max_seq_length"), own.get("do_lower_case", False)
    general = checkpoint.json("config_sentence_transformers.json") or {}
    found.pair_activation = general.get("activation_fn")
    if not is_plain:
        _require(not general.get("default_prompt_name"), "a reranker's prompts")
        return found

    pooling = _config_in(checkpoint, paths[1])
    layers = [
        _dense(checkpoint, path, found.weights) if kind == "Dense" else {"kind": "normalise"}
        for kind, path in zip(kinds[2:], paths[2:], strict=True)
    ]
    found.settings = EmbeddingSettings(
        _poolings_in(pooling),
        pooling.get("include_prompt", True),
        layers,
        {name: text or "" for name, text in (general.get("prompts") or {}).items()},
        general.get("default_prompt_name"),
        general.get("truncate_dim"),
        truncates=True,
    )
    return found


def pair_activation(sentences: Sentences, config: Mapping[str, Any]) -> str:
    """What a `CrossEncoder` applies to its one logit."""
    newer = config.get("sentence_transformers", {}).get("activation_fn")
    older = config.get("sbert_ce_default_activation_function")
    return _activation(sentences.pair_activation or newer or older or "Sigmoid")


def _config_in(checkpoint: Checkpoint, path: str) -> Any:
    if (config := checkpoint.json(f"{path}/config.json")) is None:
        problem = f"cannot load {checkpoint.name!r}: {path}/config.json is missing"
        raise ModelError(problem, fix=f"copy or download every folder that {MODULES} names")
    return config


def _poolings_in(config: dict[str, Any]) -> list[str]:
    flagged = [name for name, flag in _POOLING_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    listed = [modes] if isinstance(modes, str) else modes
    _require({*listed} <= POOLINGS.keys(), f"the pooling {modes}")
    return listed


def _dense(checkpoint: Checkpoint, path: str, weights: dict[str, Array]) -> dict[str, Any]:
    config = _config_in(checkpoint, path)
    ends = {config.get(f"module_{end}_name") for end in ("input", "output")}
    is_plain = ends <= {None, "sentence_embedding"} and not config.get("use_residual")
    file = checkpoint.file(f"{path}/model.safetensors")
    _require(is_plain and file is not None, f"the dense layer {path}")
    for name, extent in open_safetensors(str(file)).tensors.items():
        weights[f"{path}.{name}"] = extent.read().astype(F32)
    return {
        "kind": "dense",
        "activation": _activation(config.get("activation_function") or "Tanh"),
        "weight": f"{path}.linear.weight",
        "bias": f"{path}.linear.bias" if config.get("bias", True) else None,
    }


def _activation(torch_class: str) -> str:
    name = torch_class.rpartition(".")[2].lower()
    _require(name in ACTIVATIONS, f"the activation {torch_class}")
    return name


def _require(is_known: bool, what: str) -> None:
    if not is_known:
        raise UnsupportedError(f"a pipeline cannot follow {what}", fix=_ACCELERATE)
