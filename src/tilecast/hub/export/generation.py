"""The functions and settings of a model that generates."""

import inspect
from dataclasses import asdict
from typing import Any

import torch
from transformers import GenerationMixin

from tilecast.errors import ModelError, UnsupportedError
from tilecast.hub.export.tokenizers import USE_TRANSFORMERS
from tilecast.hub.generation.paging import with_kv_cache
from tilecast.hub.generation.step import import_step
from tilecast.hub.loading import context_length
from tilecast.pipelines.generation.decoder import ENCODED
from tilecast.pipelines.generation.settings import NAMES, GenerationSettings
from tilecast.pipelines.sound import SoundSettings
from tilecast.pipelines.transcription import WhisperTokens
from tilecast.runtime.module import ImportedModel

_TOP_K = 50  # transformers' own, for a checkpoint that samples and gives none
# Settings that the decode loop lacks, each with the value at which it does nothing.
_LACKING = {
    **dict.fromkeys(["encoder_repetition_penalty", "guidance_scale", "num_beam_groups"], 1),
    **dict.fromkeys(["constraints", "dola_layers", "encoder_no_repeat_ngram_size"], 0),
    **dict.fromkeys(["exponential_decay_length_penalty", "force_words_ids", "penalty_alpha"], 0),
    **dict.fromkeys(["sequence_bias", "token_healing", "watermarking_config"], 0),
}
_LACKING_FOR_SAMPLING = {"epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": 0, "typical_p": 1}
_FED_BY_THE_LOOP = {"input_ids", "attention_mask", "position_ids", "cache_position"}


def import_decoder(model: Any, encoder: ImportedModel | None, fallback: bool) -> ImportedModel:
    """One step on a KV cache, with the inputs that the decode loop gives."""
    return with_kv_cache(import_step(model, step_inputs(model, encoder), fallback))


def step_inputs(model: Any, encoder: ImportedModel | None = None) -> dict[str, Any]:
    ids, takes = torch.ones(1, 3, dtype=torch.int64), inspect.signature(model.forward).parameters
    if encoder is None:
        _require_plain_inputs(model, ids)
        inputs = {"input_ids": ids, "attention_mask": ids}
        inputs |= {"position_ids": ids} if "position_ids" in takes else {}
    else:
        width = encoder.assemble(encoder.graph.outputs)["last_hidden_state"].shape[-1]
        inputs = {"decoder_input_ids": ids, "decoder_attention_mask": ids}
        inputs[ENCODED] = torch.zeros(1, 2, width)
    return inputs | ({"logits_to_keep": ids[0]} if "logits_to_keep" in takes else {})


def generation_settings(model: Any, step: ImportedModel) -> dict[str, Any]:
    """The parts of a pipeline's description that every generator has."""
    config = {key: it for key, it in model.generation_config.to_dict().items() if it is not None}
    lacking = _LACKING | (_LACKING_FOR_SAMPLING if config.get("do_sample") else {})
    if config.get("num_beams", 1) > 1:
        lacking |= {"do_sample": 0, "renormalize_logits": 0}
    for name in (key for key, idle in lacking.items() if config.get(key, idle) not in (idle, [])):
        problem = f"the decode loop cannot follow {name} in the model's generation config"
        raise UnsupportedError(problem, fix=USE_TRANSFORMERS)

    chosen: dict[str, Any] = {"top_k": _TOP_K} if config.get("do_sample") else {}
    if model.config.is_encoder_decoder and "max_length" in config:
        chosen["max_new_tokens"] = config["max_length"] - 1
    chosen |= {name: config[name] for name in NAMES if name in config}
    chosen["stop"] = config.get("stop_strings", ())
    chosen["prompt_lookup"] = config.get("prompt_lookup_num_tokens", 0)
    start = config.get("decoder_start_token_id", config.get("bos_token_id"))
    if start is None and model.config.is_encoder_decoder:
        problem = "the model's generation config does not say which token starts the decoder"
        raise ModelError(problem, fix="set decoder_start_token_id in generation_config.json")
    logits = step.assemble(step.graph.outputs)["logits"]
    return {
        "generation": asdict(GenerationSettings(**chosen)),
        "decoder_start": [start],
        "vocabulary_size": logits.shape[-1],
    }


def generated_length(config: Any) -> int | None:
    """Where rotary embeddings begin to change with the length, cached keys would go stale."""
    text = config.get_text_config(decoder=True)
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        return rope.get("original_max_position_embeddings") or text.max_position_embeddings
    return getattr(text, "max_target_positions", None) or context_length(config)


def whisper_settings(model: Any, extractor: Any) -> dict[str, Any]:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    config = model.generation_config.to_dict()
    if extractor.dither or "no_timestamps_token_id" not in config:
        raise UnsupportedError(
            "the checkpoint lacks Whisper's usual settings", fix=USE_TRANSFORMERS
        )
    marked = config.get("lang_to_id") or {} if config.get("is_multilingual") else {}
    languages = {mark.strip("<|>"): token for mark, token in marked.items()}
    tasks = config.get("task_to_id") or {} if languages else {}
    pairs = config.get("forced_decoder_ids") or getattr(model.config, "forced_decoder_ids", None)
    forced = [token for _, token in pairs or ()]
    tokens = WhisperTokens(
        config["decoder_start_token_id"],
        config["no_timestamps_token_id"],
        languages,
        dict(TO_LANGUAGE_CODE),
        tasks,
        config.get("language") or next((it for it in languages if languages[it] in forced), None),
        config.get("task") or next((it for it in tasks if tasks[it] in forced), "transcribe"),
        config.get("max_initial_timestamp_index"),
    )
    sound = SoundSettings(
        extractor.sampling_rate,
        extractor.n_fft,
        extractor.hop_length,
        extractor.nb_max_frames,
        extractor.mel_filters.tolist(),
    )
    return {"settings": asdict(tokens), "sound": asdict(sound)}


def _require_plain_inputs(model: Any, ids: torch.Tensor) -> None:
    """A model may have `generate` feed it more than its tokens, their mask and their positions."""
    prepare = type(model).prepare_inputs_for_generation
    is_plain = type(model).generate is GenerationMixin.generate
    if is_plain and prepare is not GenerationMixin.prepare_inputs_for_generation:
        prepared = prepare(model, ids, attention_mask=ids, use_cache=True)
        tensors = {name for name, it in prepared.items() if torch.is_tensor(it)}
        is_plain = tensors <= _FED_BY_THE_LOOP and torch.equal(prepared["input_ids"], ids)
    if not is_plain:
        problem = f"{type(model).__name__} generates in a way of its own"
        raise UnsupportedError(problem, fix=USE_TRANSFORMERS)
