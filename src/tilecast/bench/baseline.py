"""Finds where tilecast has become slower than in an earlier run, by more than noise explains."""

import statistics

from tilecast.bench.results import Entry, Results, Run
from tilecast.errors import OptionError

_LEAST_CHANGE = 1.1


def require_comparable(baseline: Results, results: Results) -> None:
    then, now = (f"{it.device} with {it.threads} threads" for it in (baseline, results))
    if then != now:
        raise OptionError(f"the baseline ran on {then}, and this is {now}")


def slowdowns(baseline: Results, entry: Entry) -> list[tuple[Run, float, bool]]:
    """Each of tilecast's runs that both have, its time over the old one, and if that regressed.

    Where peers slowed down too, the machine did, and that much is discounted.
    """
    earlier = [run for old in baseline.entries if old.name == entry.name for run in old.finished]
    pairs = [(a, b) for a in earlier for b in entry.finished if a.contestant == b.contestant]
    peers = [new.median / old.median for old, new in pairs if not new.contestant.is_own]
    drift = max(statistics.median(peers or [1]), 1)
    found = []
    for old, new in (pair for pair in pairs if pair[0].contestant.is_own):
        ratio = new.median / old.median
        are_apart = new.quartiles[0] / drift > old.quartiles[1]
        found.append((new, ratio, are_apart and ratio / drift > _LEAST_CHANGE))
    return found


def has_regressed(baseline: Results | None, entry: Entry) -> bool:
    return baseline is not None and any(is_worse for *_, is_worse in slowdowns(baseline, entry))
