"""Finds where tilecast has become slower than in an earlier run, by more than noise explains."""

import statistics
from dataclasses import dataclass

from tilecast.bench.results import Entry, Results, Run
from tilecast.errors import OptionError

_LEAST_CHANGE = 1.1


def require_comparable(baseline: Results, results: Results) -> None:
    then, now = (f"{it.device} with {it.threads} threads" for it in (baseline, results))
    if then != now:
        raise OptionError(f"the baseline ran on {then}, and this is {now}")


@dataclass(frozen=True)
class SpeedChange:
    """Of one of tilecast's runs."""

    run: Run
    ratio: float  # its time over the baseline's
    is_regression: bool
    is_of_prompt: bool


def changes(baseline: Results, entry: Entry) -> list[SpeedChange]:
    """Where peers slowed down too, the machine did, and that much is discounted."""
    earlier = {
        run.contestant: run
        for old in baseline.entries
        if old.name == entry.name
        for run in old.finished
    }
    pairs = [(earlier[it.contestant], it) for it in entry.finished if it.contestant in earlier]
    prompts = [(old.prompt, new.prompt) for old, new in pairs if old.prompt_seconds]
    return _changes(pairs, False) + _changes(prompts if entry.prompt_tokens else [], True)


def _changes(pairs: list[tuple[Run, Run]], is_of_prompt: bool) -> list[SpeedChange]:
    peers = [new.median / old.median for old, new in pairs if not new.contestant.is_own]
    drift = max(statistics.median(peers or [1]), 1)
    found = []
    for old, new in pairs:
        if new.contestant.is_own:
            ratio = new.median / old.median
            are_apart = new.quartiles[0] / drift > old.quartiles[1]
            is_regression = are_apart and ratio / drift > _LEAST_CHANGE
            found.append(SpeedChange(new, ratio, is_regression, is_of_prompt))
    return found


def has_regressed(baseline: Results | None, entry: Entry) -> bool:
    return baseline is not None and any(it.is_regression for it in changes(baseline, entry))
