"""Biases, penalties and bans on the scores of the next token."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tilecast.ir.dtypes import Array
from tilecast.pipelines.generation.settings import GenerationSettings


def adjust(scores: Array, tokens: Sequence[int], prompted: int, asked: GenerationSettings) -> None:
    """Apply penalties and bans in place. `tokens` are all so far: `prompted` many were given."""
    new = len(tokens) - prompted
    if asked.logit_bias:
        scores[[*asked.logit_bias]] += np.array([*asked.logit_bias.values()], scores.dtype)
    if (penalty := asked.repetition_penalty) != 1:
        seen = np.array(tokens)  # a token that is repeated gets one value twice
        scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    if (asked.presence_penalty or asked.frequency_penalty) and new:
        seen, counts = np.array([*Counter(tokens[prompted:]).items()]).T
        scores[seen] -= asked.presence_penalty + asked.frequency_penalty * counts
    banned = _completing(asked.bad_words_ids, tokens) if asked.bad_words_ids else []
    if size := asked.no_repeat_ngram_size:
        ngrams = [tokens[at : at + size] for at in range(len(tokens) - size + 1)]
        banned += _completing(ngrams, tokens)
    if len(tokens) < asked.min_length or new < asked.min_new_tokens:
        banned += (token for token in asked.eos_token_id if token < len(scores))
    _ban(scores, banned)
    if len(tokens) == 1 and asked.forced_bos_token_id:
        _force(scores, asked.forced_bos_token_id)
    if new == asked.max_new_tokens - 1 and asked.forced_eos_token_id:
        _force(scores, asked.forced_eos_token_id)
    _ban(scores, asked.suppress_tokens)
    if new == (prompted == 1 and bool(asked.forced_bos_token_id)):
        _ban(scores, asked.begin_suppress_tokens)


def _completing(phrases: Sequence[Sequence[int]], tokens: Sequence[int]) -> list[int]:
    """The last token of each phrase whose others have just been seen."""
    return [
        phrase[-1]
        for phrase in phrases
        if len(phrase) == 1 or [*phrase[:-1]] == tokens[1 - len(phrase) :]
    ]


def _ban(scores: Array, tokens: Sequence[int]) -> None:
    if tokens:
        scores[[*tokens]] = -np.inf


def _force(scores: Array, tokens: Sequence[int]) -> None:
    scores[:] = -np.inf
    scores[[*tokens]] = 0
