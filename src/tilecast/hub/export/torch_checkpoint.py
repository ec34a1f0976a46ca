"""Chooses a checkpoint's task, and captures the functions and settings that it needs."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from tilecast.errors import ModelError, UnsupportedError
from tilecast.frontends.pytorch.capture import import_module, state_of
from tilecast.hub import examples, media
from tilecast.hub.checkpoint import ADAPTER_CONFIG, CONFIG, MODULES, Checkpoint
from tilecast.hub.export import generation, processors, tasks
from tilecast.hub.export.image_processors import image_settings, probe_images, tile_settings
from tilecast.hub.export.sentence_transformers import sentences_of
from tilecast.hub.export.sight import TileReader
from tilecast.hub.export.tokenizers import USE_TRANSFORMERS, tokenizer_settings
from tilecast.hub.heads import HEADLESS, head_of
from tilecast.hub.loading import (
    base_of,
    context_length,
    load,
    load_as_saved,
    load_config,
    load_tokenizer,
    loading,
)
from tilecast.inspection.compilation import stage
from tilecast.ir.dtypes import Array
from tilecast.pipelines.pipeline import ENCODE, ENCODE_TILE, STEP, STEP_WITH_TILE
from tilecast.pipelines.tokenizer import Tokenizer, TokenizerSettings
from tilecast.runtime.forks import forks_delayed
from tilecast.runtime.module import FORWARD, ImportedModel, Module
from tilecast.runtime.options import Options


class TorchExport:
    """A checkpoint, loaded in torch for one task."""

    def __init__(self, checkpoint: Checkpoint, task: str | None, options: Options) -> None:
        with loading(checkpoint):
            self._sentences = sentences_of(checkpoint)
        self._whole, self._checkpoint = checkpoint, self._sentences.transformer
        self._options = options
        self._model = load_as_saved(self._checkpoint, self._class_for(task), may_drop_head=True)
        options.check_patterns(dict(self._model.named_modules()))
        self.task = _task_of(self._model)
        tasks.require_task(checkpoint.name, self.task, task)

    def folders(self) -> list[Path]:
        """Those whose files it was made from, or the one file."""
        if self._checkpoint.is_gguf:
            return [Path(self._checkpoint.gguf_path())]
        root = _folder_of(self._checkpoint)
        whole = self._whole.file(MODULES)
        modules = [whole.parent / path for path in ("", *self._sentences.folders)] if whole else []
        base = [_folder_of(found)] if (found := base_of(self._checkpoint)) else []
        return [*dict.fromkeys([root, root / "additional_chat_templates", *modules, *base])]

    @forks_delayed()
    def module(self) -> Module:
        module = Module(self._options)
        describe: Callable[[Module], dict[str, Any]] = {
            "generation": self._generation,
            "transcription": self._transcription,
            "image-classification": self._images,
            "image-embedding": self._images,
        }.get(self.task, self._texts)
        return replace(module, pipeline={"task": self.task, **describe(module)})

    @forks_delayed()
    def add_forward(self, module: Module) -> None:
        """A generator runs without it, but a file has it."""
        if self.task == "transcription":
            inputs = examples.with_decoder_ids(self._sound())
        else:
            inputs = examples.made_up_inputs(self._checkpoint, self._model)
        self._add(module, FORWARD, self._imported(self._model, inputs))

    def _class_for(self, task: str | None) -> str | None:
        if task in tasks.HEADS:
            return tasks.HEADS[task].auto_class
        if task in ("embedding", "image-embedding") or self._sentences.settings:
            has_decoder = hasattr(load_config(self._checkpoint), "num_decoder_layers")
            return "AutoModelForTextEncoding" if has_decoder else HEADLESS
        return None

    def _texts(self, module: Module) -> dict[str, Any]:
        model, sentences = self._model, self._sentences
        sentences.prepare(getattr(self._tokenizer, "backend_tokenizer", None))
        limits = sentences.longest or self._tokenizer.model_max_length, context_length(model.config)
        described = self._described_tokenizer(*limits)
        inputs = dict(
            self._tokenizer(examples.TEXTS, padding=True, padding_side="right", return_tensors="np")
        )
        tasks.require_text_inputs(inputs)
        # The forward pass in a file takes the decoder's ids too, which a classifier makes itself.
        name = ENCODE if model.config.is_encoder_decoder else FORWARD
        self._add(module, name, self._imported(model, inputs))
        module.weights.sources.add(sentences.weights)
        return described | {
            "settings": tasks.text_settings(self.task, sentences, _config_of(model))
        }

    def _images(self, module: Module) -> dict[str, Any]:
        settings = image_settings(self._processor("AutoImageProcessor"))
        shape = settings.pixels_of(Image.new("RGB", (320, 240))).shape
        inputs = {"pixel_values": examples.noise(*shape)}
        self._add(module, FORWARD, self._imported(self._model, inputs))
        labels = tasks.label_settings(_config_of(self._model))
        return {"images": asdict(settings), "settings": asdict(labels)}

    def _generation(self, module: Module) -> dict[str, Any]:
        ids = self._tokenizer(examples.TEXTS[:1] * 2, return_tensors="np")["input_ids"]
        described = self._generator(module, {"input_ids": ids}, self._tokenizer.model_max_length)
        if not media.takes_media(self._model):
            return described
        try:
            tiles = tile_settings(self._processor("AutoImageProcessor"))
        except (ModelError, UnsupportedError) as error:
            return described | {"why_no_images": error.problem}
        processor = self._processor("AutoProcessor")
        tokenizer = TokenizerSettings(**described["tokenizer"])
        described["tokenizer"] = asdict(processors.with_templates_of(processor, tokenizer))
        try:
            return described | self._sight(module, processor, tiles, Tokenizer(tokenizer))
        except (ModelError, UnsupportedError) as error:  # it still takes texts
            return described | {"why_no_images": error.problem}

    def _sight(
        self, module: Module, processor: Any, tiles: Any, tokenizer: Tokenizer
    ) -> dict[str, Any]:
        place = getattr(self._model.config, "image_token_id", -1)
        images, names = processors.prompt_images(processor, tiles, tokenizer, place)
        pixels = images.pixels_of(images.tile.fitted(probe_images()[0]))
        with stage("capture"):
            reader = TileReader(self._model, pixels, place)
            marks = reader.marks(names)
            step = reader.step(marks, self._options.fallback)
        self._add(module, ENCODE_TILE, self._imported(reader.encoder, {"pixel_values": pixels}))
        self._add(module, STEP_WITH_TILE, step)
        return {"prompt_images": asdict(images), "image_marks": marks}

    def _transcription(self, module: Module) -> dict[str, Any]:
        settings = generation.whisper_settings(self._model, self._extractor)
        return self._generator(module, self._sound(), None) | settings

    def _generator(
        self, module: Module, encoder_inputs: Mapping[str, Array], longest: int | None
    ) -> dict[str, Any]:
        model, encoder = self._model, None
        described = self._described_tokenizer(longest, generation.generated_length(model.config))
        if model.config.is_encoder_decoder:
            # The whole model stands for its encoder, so that weights keep their names.
            whole, part = copy.copy(model), model.get_encoder()
            whole.forward = lambda **inputs: part(**inputs)
            encoder = self._imported(whole, encoder_inputs)
            self._add(module, ENCODE, encoder)
        with stage("capture"):
            step = generation.import_decoder(model, encoder, self._options.fallback)
        self._add(module, STEP, step)
        return described | generation.generation_settings(model, step)

    def _described_tokenizer(self, *limits: int | None) -> dict[str, Any]:
        return {
            "tokenizer": asdict(tokenizer_settings(self._tokenizer)),
            "context_length": tasks.least_limit(*limits),
        }

    def _sound(self) -> dict[str, Array]:
        extractor = self._extractor
        return {"input_features": examples.noise(extractor.feature_size, extractor.nb_max_frames)}

    def _processor(self, auto_class: str) -> Any:
        return load(auto_class, base_of(self._checkpoint) or self._checkpoint, backend="pil")

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._checkpoint)

    @cached_property
    def _extractor(self) -> Any:
        return load("AutoFeatureExtractor", base_of(self._checkpoint) or self._checkpoint)

    @stage("capture")
    def _imported(self, model: Any, inputs: Mapping[str, Array]) -> ImportedModel:
        return import_module(model, inputs, self._options.check, fallback=self._options.fallback)

    def _add(self, module: Module, name: str, imported: ImportedModel) -> None:
        module.functions[name] = module.function_of(imported, state_of(self._model))


def _task_of(model: Any) -> str:
    head, takes = head_of(type(model).__name__), model.main_input_name
    if task := tasks.task_with(head, _config_of(model)):
        return task
    if head is None and model.can_generate():
        if takes == "input_ids":
            return "generation"
        if hasattr(model, "detect_language"):
            return "transcription"
    is_bare = model.base_model is model and not model.config.is_encoder_decoder
    if head is None and is_bare and takes in ("input_ids", "pixel_values"):
        return "embedding" if takes == "input_ids" else "image-embedding"
    raise UnsupportedError(f"no pipeline runs a {type(model).__name__}", fix=USE_TRANSFORMERS)


def _config_of(model: Any) -> dict[str, Any]:
    """timm's leaves its labels out."""
    return model.config.to_dict() | {"id2label": model.config.id2label}


def _folder_of(checkpoint: Checkpoint) -> Path:
    return Path(str(checkpoint.file(CONFIG) or checkpoint.file(ADAPTER_CONFIG))).parent.absolute()
