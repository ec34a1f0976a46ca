"""Whisper's timestamps. They are the tokens from `first` on, each a tick later than the last."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from tilecast.ir.dtypes import Array


def keep_in_order(
    first: int,
    first_special: int,
    latest_start: int | None,
    scores: Array,
    generated: Sequence[int],
) -> None:
    """A constraint: each segment lies between two timestamps, and time never goes back."""
    scores[first - 1] = -np.inf
    is_timestamp = [token >= first for token in generated[-2:]]
    has_just_closed = is_timestamp == [False, True]
    if has_just_closed:
        scores[:first_special] = -np.inf
    elif is_timestamp and is_timestamp[-1]:
        scores[first:] = -np.inf
    if times := [token for token in generated if token >= first]:
        scores[first : times[-1] + (not has_just_closed)] = -np.inf
    if not generated:
        scores[:first] = -np.inf
        if latest_start is not None:
            scores[first + latest_start + 1 :] = -np.inf
    if np.logaddexp.reduce(scores[first:]) > scores[:first].max():
        scores[:first] = -np.inf


def whole_segments(first: int, tokens: list[int]) -> tuple[list[int], int]:
    """Less a segment that the window cut off, and the tick at which it began, if any did."""
    is_timestamp = [token >= first for token in tokens]
    joins = [at for at, pair in enumerate(pairwise(is_timestamp)) if all(pair)]
    if not joins or is_timestamp[-2:] == [False, True]:
        return tokens, 0
    return tokens[: joins[-1] + 2], tokens[joins[-1]] - first


def spans(
    first: int, tokens: Sequence[int], last_tick: int
) -> Iterator[tuple[int, int, list[int]]]:
    """Each run of words, after the ticks at which it starts and ends."""
    start, words = 0, list[int]()
    for token in (*tokens, first + last_tick):
        if token < first:
            words.append(token)
            continue
        if words:
            yield start, token - first, words
        start, words = token - first, []
