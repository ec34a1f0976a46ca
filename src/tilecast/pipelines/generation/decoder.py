"""Feeds a model's step: new tokens for some sequences in, their next logits out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilecast.ir.dtypes import I64, Array
from tilecast.runtime.kv_cache.sequences import CachedSequence
from tilecast.runtime.program import Program

ENCODED = "encoder_states"
# The encoder's states at the first step, and none of them later: their keys are made only once.
UNSEEN = "unseen_states"
FEATURES = "image_features"  # a list of all that the encoder of images gives for one tile


class Tile(NamedTuple):
    """An image or a part of one, whose features take the place of some tokens of a prompt."""

    start: int
    stop: int
    key: int  # stands for its pixels where prompts are compared
    pixels: Callable[[], Array]


class Sight(NamedTuple):
    """The programs for a tile: its encoder, and the step that takes its features."""

    encoder: Program
    step: Program
    marks: Mapping[str, bool]  # inputs that are 1 at a tile's places, and whether each has the past


class Decoder:
    def __init__(self, step: Program, sight: Sight | None = None) -> None:
        self._step, self._takes, self._sight = step, step._signature.tensors, sight
        self._prefix = "decoder_" if ENCODED in self._takes else ""
        # Any other model takes a token's position from the length of the batch's longest past.
        self.takes_ragged_batches = "position_ids" in self._takes

    def read(
        self,
        sequence: CachedSequence,
        tokens: Sequence[int],
        chunk: int,
        encoded: Array | None = None,
        tiles: Sequence[Tile] = (),
    ) -> Array:
        """Adds a chunk of the tokens that the sequence lacks, and gives the logits after it.

        A chunk in which a tile begins ends with that tile.
        """
        start = sequence.length
        tile = next((it for it in tiles if start < it.stop and it.start < start + chunk), None)
        if tile is None:
            return self.logits([sequence], [tokens[start : start + chunk]], 1, encoded)[0, -1]
        assert self._sight is not None and start <= tile.start
        encoder, step, marks = self._sight
        inputs = self._inputs([sequence], [tokens[start : tile.stop]], 1)
        inputs[FEATURES] = encoder(pixel_values=tile.pixels())
        is_place = np.zeros((1, tile.stop), I64)
        for earlier in tiles:
            is_place[:, earlier.start : earlier.stop] = 1
        inputs |= {
            name: is_place[:, 0 if has_past else start :] for name, has_past in marks.items()
        }
        given = {name: inputs[name] for name in (*self._takes, *marks, FEATURES)}
        return np.asarray(step(**given, sequences=[sequence])["logits"])[0, -1]

    def logits(
        self,
        sequences: Sequence[CachedSequence],
        tokens: Sequence[Sequence[int]],
        kept: int = 1,
        encoded: Array | None = None,
    ) -> Array:
        """[sequence, kept, vocabulary], for the last of the tokens. Each gets as many of those."""
        inputs, lengths = self._inputs(sequences, tokens, kept), {it.length for it in sequences}
        if encoded is not None:
            inputs[ENCODED] = np.broadcast_to(encoded, (len(tokens), *encoded.shape[1:]))
            inputs[UNSEEN] = inputs[ENCODED][:, : 0 if max(lengths) else None]
        given = {name: inputs[name] for name in self._takes}
        counts = [*map(len, tokens)] if len(lengths) > 1 else None
        result = self._step(**given, sequences=sequences, counts=counts)
        return np.asarray(result["logits"])[:, -kept:]

    def _inputs(
        self, sequences: Sequence[CachedSequence], tokens: Sequence[Sequence[int]], kept: int
    ) -> dict[str, Any]:
        ids, pasts = np.array(tokens, I64), np.array([[it.length] for it in sequences], I64)
        new, longest = ids.shape[1], int(pasts.max())
        mask = np.arange(longest + new) >= longest - pasts
        return {
            f"{self._prefix}input_ids": ids,
            f"{self._prefix}attention_mask": mask.astype(I64),
            f"{self._prefix}position_ids": pasts + np.arange(new),
            "logits_to_keep": np.arange(new - kept, new),
        }
