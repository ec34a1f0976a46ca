"""How far a language model's next-token distributions are from those of its source."""

import numpy as np

from tilecast.ir.dtypes import F64, Array


def mean_divergence(expected: Array, actual: Array, mask: Array | None = None) -> float:
    """Kullback-Leibler, in nats, over the positions of [batch, length, vocabulary] logits."""
    kept = np.ones(expected.shape[:-1], bool) if mask is None else mask != 0
    theirs, ours = (np.asarray(logits, F64)[kept] for logits in (expected, actual))
    theirs, ours = (it - np.logaddexp.reduce(it, -1, keepdims=True) for it in (theirs, ours))
    chances = np.exp(theirs)
    possible = chances > 0
    return float(chances[possible] @ (theirs[possible] - ours[possible]) / max(len(theirs), 1))
