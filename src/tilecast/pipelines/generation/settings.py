"""The settings of one generation, under transformers' names."""

import difflib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any

from tilecast.errors import OptionError

MOST_LOGPROBS, MOST_BEAMS, MOST_STOPS, MOST_DRAFTED = 100, 64, 64, 32
_SHAPE_SAMPLING = "temperature", "top_k", "top_p", "min_p"


@dataclass(frozen=True)
class GenerationSettings:
    max_new_tokens: int = 256
    stop: Sequence[str] = ()
    logprobs: int | None = None  # how many of the likeliest tokens to list beside each one chosen
    prompt_lookup: int = 0  # how many tokens to guess from the text so far

    do_sample: bool = False
    seed: int | None = None
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0

    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    logit_bias: Mapping[int, float] = field(default_factory=dict)

    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False

    min_length: int = 0
    min_new_tokens: int = 0
    eos_token_id: Sequence[int] = ()
    forced_bos_token_id: Sequence[int] = ()
    forced_eos_token_id: Sequence[int] = ()
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    bad_words_ids: Sequence[Sequence[int]] = ()

    def __post_init__(self) -> None:
        for name in ("stop", *_LISTS_OF_TOKENS):
            if isinstance(given := getattr(self, name), str | Integral | None):
                object.__setattr__(self, name, () if given is None else (given,))
        for name, (is_valid, wanted) in _RANGES.items():
            if not is_valid(given := getattr(self, name)):
                raise OptionError(f"{name} is {given!r:.60}", fix=f"give {wanted}")

    @property
    def samples(self) -> bool:
        return self.do_sample and self.temperature > 0

    def changed(self, **given: Any) -> "GenerationSettings":
        """To give a temperature, or another setting of sampling alone, is to ask for sampling."""
        for name in given.keys() - NAMES:
            close = difflib.get_close_matches(name, NAMES, 1)
            fix = f"did you mean {close[0]!r}?" if close else f"use {', '.join(NAMES)}"
            raise OptionError(f"there is no setting {name!r}", fix=fix)
        implied: dict[str, Any] = {"do_sample": True} if given.keys() & _SHAPE_SAMPLING else {}
        chosen = replace(self, **implied | given)
        if chosen.samples and chosen.num_beams > 1:
            if given.get("num_beams"):
                raise OptionError("beams cannot sample", fix="give do_sample=False, or num_beams=1")
            return replace(chosen, num_beams=1)
        return chosen

    def named_tokens(self) -> list[int]:
        """All that index the logits."""
        lists = (getattr(self, name) for name in _LISTS_OF_TOKENS if name != "eos_token_id")
        return [
            token for tokens in (*lists, *self.bad_words_ids, self.logit_bias) for token in tokens
        ]


NAMES = tuple(entry.name for entry in fields(GenerationSettings))
_LISTS_OF_TOKENS = tuple(name for name in NAMES if name.endswith(("_token_id", "suppress_tokens")))
_Check = tuple[Callable[[Any], bool], str]


def _whole(low: int, high: float = math.inf) -> _Check:
    wanted = f"a whole number from {low} {'up' if high == math.inf else f'to {high}'}"
    return lambda it: isinstance(it, Integral) and low <= int(it) <= high, wanted


def _number(low: float, high: float) -> _Check:
    return lambda it: isinstance(it, Real) and low <= float(it) <= high, f"{low:g} to {high:g}"


def _optional(check: _Check) -> _Check:
    return lambda it: it is None or check[0](it), check[1]


def _list_of(is_valid: Callable[[Any], bool], wanted: str, most: float = math.inf) -> _Check:
    def is_list(given: Any) -> bool:
        return isinstance(given, list | tuple) and len(given) <= most and all(map(is_valid, given))

    return is_list, wanted


_is_token, _is_bias = _whole(0)[0], _number(-1e9, 1e9)[0]
_TOKENS = _list_of(_is_token, "ids of tokens")
_RANGES: dict[str, _Check] = {
    "max_new_tokens": _whole(1),
    "stop": _list_of(
        lambda it: isinstance(it, str) and bool(it), f"up to {MOST_STOPS} strings", MOST_STOPS
    ),
    "logprobs": _optional(_whole(0, MOST_LOGPROBS)),
    "prompt_lookup": _whole(0, MOST_DRAFTED),
    "do_sample": (lambda it: isinstance(it, bool), "True or False"),
    "seed": _optional(_whole(-(2**63), 2**64 - 1)),
    "temperature": _number(0, 1e6),
    "top_k": _whole(0),
    "top_p": _number(0, 1),
    "min_p": _number(0, 1),
    "repetition_penalty": _number(1e-6, 1e6),
    "presence_penalty": _number(-100, 100),
    "frequency_penalty": _number(-100, 100),
    "no_repeat_ngram_size": _whole(0),
    "logit_bias": (
        lambda it: (
            isinstance(it, Mapping) and all(map(_is_token, it)) and all(map(_is_bias, it.values()))
        ),
        "a number for each id of a token",
    ),
    "num_beams": _whole(1, MOST_BEAMS),
    "length_penalty": _number(-50, 50),
    "early_stopping": (lambda it: it in (False, True, "never"), "True, False or 'never'"),
    "min_length": _whole(0),
    "min_new_tokens": _whole(0),
    **dict.fromkeys(_LISTS_OF_TOKENS, _TOKENS),
    "bad_words_ids": _list_of(lambda it: _TOKENS[0](it) and bool(it), "lists of ids of tokens"),
}
