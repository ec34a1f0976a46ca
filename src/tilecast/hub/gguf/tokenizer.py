"""The tokenizer that a GGUF file describes. The file names its way of splitting text, no more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import transformers
from gguf import TokenType
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    normalizers,
    pre_tokenizers,
    processors,
)
from tokenizers.models import BPE

from tilecast.errors import ModelError
from tilecast.hub.gguf.file import GgufFile, open_gguf

_PREFIX, _TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"
_SPACE = "\u2581"
_ROLES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
_SENTENCEPIECE_IDS = {"bos_token_id": 1, "eos_token_id": 2}  # by default
# Many files name only one of the tokens with which their model ends a turn, or mark it as text.
_ENDINGS = {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"}
_ENDINGS |= {"<|end_of_text|>", "<|endoftext|>"}

_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"


@dataclass(frozen=True)
class _Splitting:
    patterns: tuple[str, ...]
    keeps_whole_words: bool = False  # one that is in the vocabulary is never merged up to
    adds_bos: bool = False  # unless the file says
    normalises: bool = False


_LLAMA_3 = _Splitting((rf"{_WORDS}|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}",), True, True)
_QWEN = _Splitting((rf"{_WORDS}|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}",), normalises=True)
_SPLITTINGS = {
    "gpt-2": _Splitting((_GPT2,)),
    **dict.fromkeys(["smollm", "starcoder", "refact"], _Splitting((r"\p{N}", _GPT2))),
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3"], _LLAMA_3),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _QWEN),
    "tekken": _Splitting((rf"{_CASED}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}",), True, True),
}


def tokenizer_of(path: str) -> Any:
    own = _settings_of(file := open_gguf(path))
    if "tokens" not in own:
        raise ModelError(f"{file.path!r} has no tokenizer", fix="convert the model with its own")
    tokens, kinds = own["tokens"], _kinds_of(own)
    if own.get("model") == "llama":
        backend, adds_bos = _sentencepiece(own), True
    elif own.get("model") != "gpt2":
        raise file.refusal(f"the tokenizer {own.get('model')!r:.40}")
    elif splitting := _SPLITTINGS.get(own.get("pre", "")):
        backend, adds_bos = _byte_level(own, splitting), splitting.adds_bos
    else:
        raise file.refusal(f"the pre-tokenizer {own.get('pre')!r:.40}")

    for token, kind in zip(tokens, kinds, strict=True):
        if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED):
            is_special = kind != TokenType.USER_DEFINED
            backend.add_tokens([AddedToken(token, normalized=False, special=is_special)])
    first = [own["bos_token_id"]] if own.get("add_bos_token", adds_bos) else []
    last = [own["eos_token_id"]] if own.get("add_eos_token") else []
    backend.post_processor = _around(first, last, tokens)

    roles = {role: own.get(f"{name}_token_id") for name, role in _ROLES.items()}
    named = {
        key[len(_TEMPLATE) + 1 :]: it for key, it in file.metadata.items() if f"{_TEMPLATE}." in key
    }
    default = file.metadata.get(_TEMPLATE)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=named | {"default": default} if named and default else default,
        clean_up_tokenization_spaces=False,
        **{role: tokens[at] for role, at in roles.items() if at is not None and at < len(tokens)},
    )


def ending_tokens(file: GgufFile) -> list[int]:
    own = _settings_of(file)
    named = [own[key] for key in ("eos_token_id", "eot_token_id", "eom_token_id") if key in own]
    usual = [at for at, token in enumerate(own.get("tokens", ())) if token in _ENDINGS]
    return [*dict.fromkeys(named + usual)]


def _settings_of(file: GgufFile) -> dict[str, Any]:
    own = {key[len(_PREFIX) :]: it for key, it in file.metadata.items() if key.startswith(_PREFIX)}
    return _SENTENCEPIECE_IDS | own if own.get("model") == "llama" else own


def _kinds_of(own: dict[str, Any]) -> list[int]:
    tokens = own.get("tokens", ())
    pairs = zip(tokens, own.get("token_type") or [TokenType.NORMAL] * len(tokens), strict=True)
    return [TokenType.CONTROL if token in _ENDINGS else kind for token, kind in pairs]


def _byte_level(own: dict[str, Any], splitting: _Splitting) -> Tokenizer:
    vocabulary = {token: at for at, token in enumerate(own["tokens"])}
    merges = [tuple(merge.split(" ", 1)) for merge in own.get("merges", ())]
    backend = Tokenizer(BPE(vocabulary, merges, ignore_merges=splitting.keeps_whole_words))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    backend.normalizer = normalizers.NFC() if splitting.normalises else None
    backend.decoder = decoders.ByteLevel()
    return backend


def _sentencepiece(own: dict[str, Any]) -> Tokenizer:
    """It joins the neighbours that make the token with the highest score, which gives merges."""
    tokens, scores, kinds = own["tokens"], own["scores"], _kinds_of(own)
    vocabulary = {token: at for at, token in enumerate(tokens)}
    normal = (at for at, kind in enumerate(kinds) if kind == TokenType.NORMAL)
    merges = [
        (token[:cut], token[cut:])
        for token in (tokens[at] for at in sorted(normal, key=lambda at: -scores[at]))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = tokens[kinds.index(TokenType.UNKNOWN)] if TokenType.UNKNOWN in kinds else None
    model = BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    backend = Tokenizer(model)
    marking: list[normalizers.Normalizer] = [normalizers.Replace(" ", _SPACE)]
    unmarking = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if own.get("add_space_prefix", True):
        marking, unmarking = (
            [normalizers.Prepend(_SPACE), *marking],
            [*unmarking, decoders.Strip(" ", 1)],
        )
    backend.normalizer, backend.decoder = (
        normalizers.Sequence(marking),
        decoders.Sequence(unmarking),
    )
    return backend


def _around(first: Sequence[int], last: Sequence[int], tokens: Sequence[str]) -> Any:
    """Puts those tokens around each text, under names that are safe in a template."""
    ends = {"first": first, "last": last}
    special = [
        {"id": name, "ids": [*ids], "tokens": [tokens[at] for at in ids]}
        for name, ids in ends.items()
    ]
    return processors.TemplateProcessing("first $A last", "first $A last first $B last", special)
