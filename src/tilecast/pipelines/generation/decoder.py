"""Feeds a model's step: new tokens for some sequences in, their next logits out."""

from collections.abc import Sequence

import numpy as np

from tilecast.ir.dtypes import I64, Array
from tilecast.runtime.kv_cache.sequences import CachedSequence
from tilecast.runtime.program import Program

ENCODED = "encoder_states"
# The encoder's states at the first step, and none of them later: their keys are made only once.
UNSEEN = "unseen_states"


class Decoder:
    def __init__(self, step: Program) -> None:
        self._step, self._takes = step, step._signature.tensors
        self._prefix = "decoder_" if ENCODED in self._takes else ""
        # Any other model takes a token's position from the length of the batch's longest past.
        self.takes_ragged_batches = "position_ids" in self._takes

    def logits(
        self,
        sequences: Sequence[CachedSequence],
        tokens: Sequence[Sequence[int]],
        kept: int = 1,
        encoded: Array | None = None,
    ) -> Array:
        """[sequence, kept, vocabulary], for the last of the tokens. Each gets as many of those."""
        ids, pasts = np.array(tokens, I64), np.array([[it.length] for it in sequences], I64)
        (batch, new), longest = ids.shape, int(pasts.max())
        inputs = {
            f"{self._prefix}input_ids": ids,
            f"{self._prefix}attention_mask": (np.arange(longest + new) >= longest - pasts).astype(
                I64
            ),
            f"{self._prefix}position_ids": pasts + np.arange(new),
            "logits_to_keep": np.arange(new - kept, new),
        }
        if encoded is not None:
            inputs[ENCODED] = np.broadcast_to(encoded, (batch, *encoded.shape[1:]))
            inputs[UNSEEN] = inputs[ENCODED][:, : 0 if longest else None]
        given = {name: inputs[name] for name in self._takes}
        counts = [new] * batch if pasts.min() < longest else None
        return np.asarray(self._step(**given, sequences=sequences, counts=counts)["logits"])[
            :, -kept:
        ]
