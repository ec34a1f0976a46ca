"""A pipeline from a repository that holds an encoder as an ONNX file. It needs no torch."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import tokenizers

from tilecast.errors import ModelError, UnsupportedError, first_line
from tilecast.frontends.onnx.sources import import_onnx, open_onnx
from tilecast.hub.checkpoint import ADAPTER_CONFIG, CONFIG, Checkpoint
from tilecast.hub.export import tasks
from tilecast.hub.export.sentence_transformers import sentences_of
from tilecast.hub.heads import head_of
from tilecast.pipelines.tokenizer import TokenizerSettings
from tilecast.runtime.forks import forks_delayed
from tilecast.runtime.module import FORWARD, Module
from tilecast.runtime.options import Options

_TOKENIZER = "tokenizer.json"
_USUAL_FILES = "model.onnx", "onnx/model.onnx"
_FOR_TORCH = [
    f"{name}{index}"
    for name in ("model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
]
_NEEDED_OUTPUTS = {"embedding": "last_hidden_state", "question-answering": "start_logits"}
_OUTPUT_NAMES = {"token_embeddings": "last_hidden_state"}  # as sentence-transformers exports it
_USE_COMPILE = "use `tilecast.compile` on the file"


def usual_onnx_file(checkpoint: Checkpoint) -> str | None:
    """Only of a repository that has no weights for PyTorch."""
    if not checkpoint.file(CONFIG) or any(map(checkpoint.file, (*_FOR_TORCH, ADAPTER_CONFIG))):
        return None
    return next(filter(checkpoint.file, _USUAL_FILES), None)


class OnnxExport:
    def __init__(
        self, checkpoint: Checkpoint, file: str, task: str | None, options: Options
    ) -> None:
        self._checkpoint, self._options = checkpoint, options
        self._paths = [self._needed(name) for name in (file, _TOKENIZER, CONFIG)]
        for suffix in "_data", ".data":  # where exporters put external data
            checkpoint.file(file + suffix)
        self._config, self._sentences = checkpoint.json(CONFIG), sentences_of(checkpoint)
        head = head_of(str(self._config.get("architectures")))
        is_for_sentences = self._sentences.settings or task == "embedding"
        self.task = (not is_for_sentences and tasks.task_with(head, self._config)) or "embedding"
        tasks.require_task(checkpoint.name, self.task, task)
        self._described = self._description()

    def folders(self) -> list[Path]:
        root = self._paths[-1].parent
        return [
            *dict.fromkeys(
                [root, self._paths[0].parent, *(root / it for it in self._sentences.folders)]
            )
        ]

    @forks_delayed()
    def module(self) -> Module:
        opened = open_onnx(self._paths[0])
        names = [_OUTPUT_NAMES.get(it.name, it.name) for it in opened.proto.graph.output]
        if (needed := _NEEDED_OUTPUTS.get(self.task, "logits")) not in names:
            problem = f"the file has no output {needed!r}, which {self.task} needs"
            raise UnsupportedError(problem, at=opened.name, fix=_USE_COMPILE)
        imported = import_onnx(opened, None, None, None)
        tasks.require_text_inputs(imported.signature.tensors)
        named = replace(imported, assemble=lambda outputs: dict(zip(names, outputs, strict=True)))

        module = Module(self._options)
        module.functions[FORWARD] = module.function_of(named, {})
        module.weights.sources.add(self._sentences.weights)
        return replace(module, pipeline=self._described)

    def _description(self) -> dict[str, Any]:
        own = self._checkpoint.json("tokenizer_config.json") or {}
        longest = self._sentences.longest or own.get("model_max_length")
        return {
            "task": self.task,
            "tokenizer": asdict(self._tokenizer(own.get("unk_token"), own.get("truncation_side"))),
            "context_length": tasks.least_limit(
                longest, self._config.get("max_position_embeddings")
            ),
            "settings": tasks.text_settings(self.task, self._sentences, self._config),
        }

    def _tokenizer(self, unknown: object, side: str | None) -> TokenizerSettings:
        try:
            backend = tokenizers.Tokenizer.from_buffer(self._paths[1].read_bytes())
        except ValueError as error:
            fault = f"holds no tokenizer ({first_line(error)})"
            raise self._checkpoint.damage(_TOKENIZER, fault) from None
        self._sentences.prepare(backend)
        special = {"unk_token": unknown} if isinstance(unknown, str) else {}
        padding = self._config.get("pad_token_id") or 0
        return TokenizerSettings(
            backend.to_str(), padding, special, truncation_side=side or "right"
        )

    def _needed(self, name: str) -> Path:
        if (path := self._checkpoint.file(name)) is None:
            raise ModelError(f"{self._checkpoint.name!r} has no {name}", fix=_USE_COMPILE)
        return path.absolute()
