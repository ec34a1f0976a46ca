"""The values that a quantised checkpoint's weights can take.

Recipes pass floats from op to op. A back end that keeps such weights narrow finds their levels
again at the end, so that transposing, stacking and sharding need know nothing of them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import I8, Array

# As shares of a run's peak: what float32's rounding may do, and how near a level is on it.
_NOISE, _TOLERANCE = 2.0**-20, 2.0**-15


class Levelled(NamedTuple):
    """Runs as `levels * steps + centres`."""

    levels: Array
    steps: Array
    centres: Array


@dataclass(frozen=True)
class Grid:
    """Each run along a weight's last axis is signed integers times a step, plus perhaps a centre.

    Its methods take runs as the columns of a matrix.
    """

    bits: int
    run: int
    is_affine: bool = False  # otherwise all centres are zero

    def holds(self, other: "Grid") -> bool:
        is_as_fine = self.bits >= other.bits and self.is_affine >= other.is_affine
        return is_as_fine and other.run % self.run == 0

    @property
    def half(self) -> int:
        """Levels are from -half to half - 1."""
        return 1 << self.bits - 1

    def nearest(self, runs: Array) -> Levelled:
        low, high = runs.min(0), runs.max(0)
        if self.is_affine:
            steps = (high - low) / (2 * self.half - 1)
            return self._levelled(runs, steps, low + self.half * steps)
        return self._levelled(runs, np.where(high > -low, high, low) / -self.half, 0 * low)

    def exactly(self, runs: Array) -> Levelled:
        """For runs that lie on the grid. One that is not finite gets a step that is not either."""
        ordered = np.sort(runs if self.is_affine else np.pad(runs, [(0, 1), (0, 0)]), 0)
        low, high = ordered[0], ordered[-1]
        peak, most = np.maximum(high, -low), 2 * self.half - 1
        gaps = np.diff(ordered, axis=0)
        ratios = (high - low) / np.where(gaps > peak * _NOISE, gaps, np.inf).min(0)

        # The least gap between two values is a whole number of steps, and nearly always one.
        found = self._spanning(runs, low, high, ratios)
        missed = np.flatnonzero(_misses(found, runs, peak))
        for parts in range(2, most + 1):
            if not missed.size:
                break
            own = runs[:, missed]
            again = self._spanning(own, low[missed], high[missed], ratios[missed] * parts)
            for whole, part in zip(found, again, strict=True):
                whole[..., missed] = part
            missed = missed[_misses(again, own, peak[missed])]
        if missed.size:
            raise InputError(
                f"the weight is stored in {self.bits} bits, which cannot hold its new values",
                fix="load the model with precision='float32', or from an unquantised checkpoint",
            )
        return found

    def _spanning(self, runs: Array, low: Array, high: Array, intervals: Array) -> Levelled:
        """With so many intervals from low to high, each cut as finely as the levels allow."""
        most = 2 * self.half - 1
        intervals = np.clip(np.rint(intervals), 1, most)
        steps = (high - low) / intervals
        if self.is_affine:
            steps /= most // intervals
            return self._levelled(runs, steps, low + self.half * steps)
        reach = np.rint(np.maximum(high, -low) / np.where(steps == 0, 1, steps))
        steps /= np.maximum((self.half - 1) // np.maximum(reach, 1), 1)
        return self._levelled(runs, np.where(high > -low, -steps, steps), 0 * low)

    def _levelled(self, runs: Array, steps: Array, centres: Array) -> Levelled:
        levels = np.rint((runs - centres) / np.where(steps == 0, 1, steps))
        return Levelled(np.clip(levels, -self.half, self.half - 1).astype(I8), steps, centres)


def _misses(found: Levelled, runs: Array, peak: Array) -> Array:
    return np.abs(found.levels * found.steps + found.centres - runs).max(0) > peak * _TOLERANCE
