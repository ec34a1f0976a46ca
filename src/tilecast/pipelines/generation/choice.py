"""From the logits of one position to the next token."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import F64, Array
from tilecast.pipelines.generation.settings import GenerationSettings

_FIRST_LOOK = 256  # of the likeliest tokens; only if these fall short of top_p are all sorted


def adjust(scores: Array, tokens: Sequence[int], prompted: int, asked: GenerationSettings) -> None:
    """Apply penalties and bans in place. `tokens` are all so far: `prompted` many were given."""
    new = len(tokens) - prompted
    if asked.logit_bias:
        scores[[*asked.logit_bias]] += np.array([*asked.logit_bias.values()], scores.dtype)
    if (penalty := asked.repetition_penalty) != 1:
        seen = np.unique(tokens)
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
    scores[banned] = -np.inf
    if len(tokens) == 1 and asked.forced_bos_token_id:
        _force(scores, asked.forced_bos_token_id)
    if new == asked.max_new_tokens - 1 and asked.forced_eos_token_id:
        _force(scores, asked.forced_eos_token_id)
    scores[[*asked.suppress_tokens]] = -np.inf
    if new == (prompted == 1 and bool(asked.forced_bos_token_id)):
        scores[[*asked.begin_suppress_tokens]] = -np.inf


def choose(scores: Array, asked: GenerationSettings, random: np.random.Generator) -> int:
    best = int(scores.argmax())  # or the first NaN
    if not np.isfinite(scores[best]):
        if scores[best] == -np.inf:
            raise InputError("the settings leave no token to choose")
        raise InputError(f"the model gives a logit of {scores[best]}", fix="check its weights")
    if not asked.samples:
        return best
    # The likeliest has a weight of 1.
    weights = np.exp((scores.astype(F64) - scores[best]) / asked.temperature)
    if 0 < asked.top_k < len(weights):
        weights[weights < np.partition(weights, -asked.top_k)[-asked.top_k]] = 0
    if asked.top_p < 1:
        weights[weights < _least_in_nucleus(weights, asked.top_p)] = 0
    if asked.min_p:
        weights[weights < asked.min_p] = 0
    cumulative = weights.cumsum()
    return int(cumulative.searchsorted(random.random() * cumulative[-1], "right"))


def likeliest(scores: Array, count: int) -> Array:
    """The places of the highest scores, highest first."""
    count = min(count, len(scores))
    top = np.sort(np.argpartition(scores, -count)[len(scores) - count :])
    return top[np.argsort(-scores[top], kind="stable")]


def _least_in_nucleus(weights: Array, share: float) -> float:
    """The smallest of the fewest weights that add up to that share of all."""
    needed, top = share * weights.sum(), weights[likeliest(weights, _FIRST_LOOK)]
    if top.sum() < needed:
        top = np.sort(weights)[::-1]
    return float(top[min(top.cumsum().searchsorted(needed), len(top) - 1)])


def _completing(phrases: Sequence[Sequence[int]], tokens: Sequence[int]) -> list[int]:
    """The last token of each phrase whose others have just been seen."""
    return [
        phrase[-1]
        for phrase in phrases
        if len(phrase) == 1 or [*phrase[:-1]] == tokens[1 - len(phrase) :]
    ]


def _force(scores: Array, tokens: Sequence[int]) -> None:
    scores[:] = -np.inf
    scores[[*tokens]] = 0
