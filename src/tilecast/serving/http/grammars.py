"""Holds a generation to a JSON schema, with llguidance."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from tilecast.errors import InputError, UnsupportedError, first_line
from tilecast.ir.dtypes import U8, Array
from tilecast.pipelines.generation.job import Constraint
from tilecast.pipelines.generation.text import TextGeneration

# Given the freedom, a small model writes white space until its tokens run out.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammars:
    def __init__(self, pipeline: TextGeneration) -> None:
        """It indexes the vocabulary now, as that takes a second."""
        self._tokenizer, self._obstacle = None, "it has no token that ends a text"
        if ends := [*pipeline.defaults.eos_token_id]:
            definition = pipeline.tokenizer.settings.definition
            try:
                self._tokenizer = LLTokenizer(definition, pipeline.vocabulary_size, ends)
            except ValueError as error:
                self._obstacle = f"llguidance cannot read its tokenizer ({first_line(error):.60})"

    def constraints(self, schema: Mapping[str, Any]) -> Callable[[], Constraint]:
        """Compiles the schema. What it gives makes the constraint of one generation."""
        if self._tokenizer is None:
            raise UnsupportedError(f"the model cannot be held to a schema: {self._obstacle}")
        try:
            grammar = LLMatcher.grammar_from_json_schema(dict(schema), overrides=_LAYOUT)
        except ValueError as error:
            raise InputError(f"the schema cannot be followed: {first_line(error)}") from None
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits)
        _require_sound(matcher)
        return lambda: partial(_constrain, matcher.deep_copy())


def _constrain(matcher: LLMatcher, scores: Array, generated: Sequence[int]) -> None:
    """A job calls it once for each token."""
    matcher.consume_tokens([*generated[-1:]])
    bits = np.frombuffer(matcher.compute_bitmask(), U8)
    _require_sound(matcher)
    scores[np.unpackbits(bits, count=len(scores), bitorder="little") == 0] = -np.inf


def _require_sound(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise InputError(f"the schema cannot be followed: {matcher.get_error().splitlines()[0]}")
