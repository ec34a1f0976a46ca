"""The options of `compile`, checked once and then passed around as a value."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate
from numbers import Integral, Real

import numpy as np

from tilecast.errors import OptionError
from tilecast.runtime.mesh import Mesh

MOST_THREADS = 1024
PRECISIONS = ("float32", "16bit", "8bit", "int8", "4bit")
KEEPS_LEVELS = "16bit"  # the default for a quantised checkpoint, which float32 would widen


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    precision: str | Mapping[str, str] = "float32"
    skip_padding: bool = False
    mask: str = "attention_mask"
    threads: int | None = None
    mesh: Mesh | None = None
    winograd: bool = True
    check: str = "warn"
    fallback: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.precision, Mapping):  # the caller may go on to change theirs
            object.__setattr__(self, "precision", dict(self.precision))
        if not isinstance(self.device, str):
            raise OptionError(f"device is {type(self.device).__name__}", fix="give its name")
        if not isinstance(self.mask, str):
            raise OptionError(f"mask is {type(self.mask).__name__}", fix="give an input's name")
        if not isinstance(self.mesh, Mesh | None):
            raise OptionError(f"mesh is {self.mesh!r}", fix="pass a tc.Mesh((rows, columns))")
        _require_choice("skip_padding", self.skip_padding, (False, True))
        _require_choice("winograd", self.winograd, (False, True))
        _require_choice("fallback", self.fallback, (False, True))
        _require_choice("check", self.check, ("warn", "error", "off"))
        for pattern, precision in self.precisions.items():
            _require_choice("precision", precision, PRECISIONS)
            if not isinstance(pattern, str):
                raise OptionError(f"precision has the key {pattern!r}", fix="use module names")
        threads = 1 if self.threads is None else self.threads
        if not isinstance(threads, Integral) or not 1 <= threads <= MOST_THREADS:
            fix = f"give a whole number from 1 to {MOST_THREADS}"
            raise OptionError(f"threads is {threads!r}", fix=fix)

    @property
    def skipped_by(self) -> str | None:
        return self.mask if self.skip_padding else None

    @property
    def precisions(self) -> Mapping[str, str]:
        return self.precision if isinstance(self.precision, Mapping) else {"*": self.precision}

    def precision_of(self, module: str) -> str:
        """Of the patterns that cover the module, the one with the most plain characters wins."""
        covering = [pattern for pattern in self.precisions if covers(pattern, module)]
        best = max(reversed(covering), key=lambda it: len(it.replace("*", "")), default=None)
        return "float32" if best is None else self.precisions[best]

    def check_patterns(self, modules: Collection[str]) -> None:
        """A misspelt pattern would silently leave its modules at another precision."""
        for pattern in self.precisions:
            if pattern != "*" and not any(covers(pattern, module) for module in modules):
                close = difflib.get_close_matches(pattern, modules, 1)
                fix = f"did you mean {close[0]!r}?" if close else "use names of `named_modules()`"
                raise OptionError(f"the precision pattern {pattern!r} covers no module", fix=fix)


def covers(pattern: str, module: str) -> bool:
    """Whether a shell-style pattern names the module, or a module that contains it."""
    paths = accumulate(module.split("."), lambda outer, name: f"{outer}.{name}")
    return pattern == "" or any(fnmatchcase(path, pattern) for path in paths)


def _require_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    is_scalar = isinstance(value, str | Real | np.bool_ | None)  # an array compares by element
    if not is_scalar or value not in choices:
        given = repr(value) if is_scalar else type(value).__name__
        raise OptionError(f"{option} is {given}", fix=f"use {' or '.join(map(repr, choices))}")
