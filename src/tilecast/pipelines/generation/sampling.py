"""Chooses a token from its scores, in a few passes over the vocabulary.

NumPy's `cumsum` takes ten times as long as `exp`, and so does `partition` where many scores are
equal, as under a grammar. So both are kept to a few blocks or a few candidates.
"""

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import F32, F64, Array
from tilecast.pipelines.generation.settings import GenerationSettings

_BLOCK = 256
_FIRST_LOOK = 64  # of the likeliest tokens; only if these fall short of top_p are more sorted
_LOWEST_TEMPERATURE = 1e-30  # float32 holds its inverse


def choose(scores: Array, asked: GenerationSettings, random: np.random.Generator) -> int:
    best = int(scores.argmax())  # or the first NaN
    if not np.isfinite(scores[best]):
        if scores[best] == -np.inf:
            raise InputError("the settings leave no token to choose")
        raise InputError(f"the model gives a logit of {scores[best]}", fix="check its weights")
    if not asked.samples:
        return best
    if 0 < asked.top_k < len(scores):
        tokens = _among_the_best(scores, asked.top_k)
        return int(tokens[_sample(scores[tokens], asked, random)])
    return _sample(scores, asked, random)


def likeliest(scores: Array, count: int) -> Array:
    """The places of the highest scores, highest first."""
    top = _among_the_best(scores, count)
    return top[np.argsort(-scores[top], kind="stable")[:count]]


def _among_the_best(scores: Array, count: int) -> Array:
    """The places of the `count` highest scores, and of any that tie with them, in order."""
    if count >= len(scores):
        return np.arange(len(scores))
    # So many blocks each hold a score of at least the floor.
    block = max(min(len(scores) // (4 * count), _BLOCK), 1)
    floor = np.sort(np.maximum.reduceat(scores, np.arange(0, len(scores), block)))[-count]
    places = np.flatnonzero(scores >= floor)
    if len(places) <= count:
        return places
    return places[scores[places] >= np.sort(scores[places])[-count]]


def _sample(scores: Array, asked: GenerationSettings, random: np.random.Generator) -> int:
    with np.errstate(over="ignore", under="ignore"):
        weights = np.subtract(scores, scores.max(), dtype=F32)
        weights *= 1 / max(asked.temperature, _LOWEST_TEMPERATURE)
        np.exp(weights, out=weights)  # the likeliest has a weight of 1
    least = max(_least_in_nucleus(weights, asked.top_p) if asked.top_p < 1 else 0, asked.min_p)
    if least:
        weights *= weights >= least
    starts = np.arange(0, len(weights), _BLOCK)
    start = int(starts[_draw(np.add.reduceat(weights, starts), random)])
    return start + _draw(weights[start : start + _BLOCK], random)


def _draw(weights: Array, random: np.random.Generator) -> int:
    cumulative = weights.cumsum(dtype=F64)
    return int(cumulative.searchsorted(random.random() * cumulative[-1], "right"))


def _least_in_nucleus(weights: Array, share: float) -> float:
    """The smallest of the fewest weights that add up to that share of all."""
    total = float(weights.sum())
    negligible = (1 - share) * total / len(weights)  # all that are smaller could not make the rest
    top = weights[_among_the_best(weights, _FIRST_LOOK)]
    if top.sum() < share * total:
        top = weights.compress(weights >= negligible)
    top = np.sort(top)[::-1]
    last = int(top.cumsum(dtype=F64).searchsorted(share * total))
    return float(top[min(last, len(top) - 1)])
