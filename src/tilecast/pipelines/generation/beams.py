"""Beam search, with transformers' rules for scoring a finished beam and for stopping."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilecast.ir.dtypes import F32, Array
from tilecast.pipelines.activations import log_softmax
from tilecast.pipelines.generation.decoder import Decoder, Tile
from tilecast.pipelines.generation.penalties import adjust
from tilecast.pipelines.generation.sampling import likeliest
from tilecast.pipelines.generation.settings import GenerationSettings
from tilecast.runtime.kv_cache.sequences import CachedSequence, KVCache


class _Beam(NamedTuple):
    score: float
    tokens: list[int]
    sequence: CachedSequence


def search(
    decoder: Decoder,
    prompt: Sequence[int],
    asked: GenerationSettings,
    encoded: Array | None,
    tiles: Sequence[Tile] = (),
) -> list[int]:
    """The tokens that follow the prompt in the best beam."""
    width = asked.num_beams
    beams = [_Beam(0.0, [*prompt], KVCache().sequence())]
    finished: list[tuple[float, list[int]]] = []
    while beams[0].sequence.length < len(prompt):
        logits = decoder.read(beams[0].sequence, prompt, len(prompt), encoded, tiles)[None]
    for length in range(1, asked.max_new_tokens + 1):
        if length > 1:
            sequences, last = [it.sequence for it in beams], [it.tokens[-1:] for it in beams]
            logits = decoder.logits(sequences, last, encoded=encoded)[:, -1]
        candidates = _continuations(logits, beams, len(prompt), asked)
        going_on = []
        for rank, beam in enumerate(candidates):
            if beam.tokens[-1] not in asked.eos_token_id and length < asked.max_new_tokens:
                going_on.append(beam)
            elif rank < width:
                finished.append((beam.score / length**asked.length_penalty, beam.tokens))
        finished = sorted(finished, key=lambda it: -it[0])[:width]
        parents = beams
        beams = [beam._replace(sequence=beam.sequence.fork()) for beam in going_on[:width]]
        for parent in parents:
            parent.sequence.clear()
        if not beams or (
            len(finished) == width and not _may_improve(beams, finished, length, asked)
        ):
            break
    return finished[0][1][len(prompt) :] if finished else []


def _continuations(
    logits: Array, beams: Sequence[_Beam], prompted: int, asked: GenerationSettings
) -> list[_Beam]:
    """The best, best first. There are enough to fill every beam even if all that can end do."""
    scores = log_softmax(logits)
    for row, beam in zip(scores, beams, strict=True):
        adjust(row, beam.tokens, prompted, asked)
        row += F32.type(beam.score)
    best = likeliest(scores.ravel(), max(2, 1 + len(asked.eos_token_id)) * asked.num_beams)
    return [
        _Beam(float(scores[at, token]), [*beams[at].tokens, int(token)], beams[at].sequence)
        for at, token in zip(*np.unravel_index(best, scores.shape), strict=True)
        if scores[at, token] > -np.inf
    ]


def _may_improve(
    beams: Sequence[_Beam],
    finished: Sequence[tuple[float, list[int]]],
    length: int,
    asked: GenerationSettings,
) -> bool:
    if asked.early_stopping is True:
        return False
    if asked.early_stopping == "never" and asked.length_penalty > 0:
        length = asked.max_new_tokens
    return bool(beams[0].score / length**asked.length_penalty > finished[-1][0])
