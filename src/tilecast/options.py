"""The options of `compile`, checked once and then passed around as a value."""

from dataclasses import dataclass
from numbers import Integral

from tilecast.errors import OptionError

MOST_THREADS = 1024


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    precision: str = "float32"
    threads: int | None = None

    def __post_init__(self) -> None:
        _require_choice("device", str(self.device), ["cpu"])
        _require_choice("precision", self.precision, ["float32"])
        threads = 1 if self.threads is None else self.threads
        if not isinstance(threads, Integral) or not 1 <= threads <= MOST_THREADS:
            raise OptionError(
                f"threads is {threads!r}", fix=f"give a whole number from 1 to {MOST_THREADS}"
            )


def _require_choice(option: str, value: object, choices: list[str]) -> None:
    if value not in choices:
        raise OptionError(f"{option} is {value!r}", fix=f"use {' or '.join(map(repr, choices))}")
