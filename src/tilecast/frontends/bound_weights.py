"""The arguments that `weights=` binds."""

import difflib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tilecast.errors import InputError, OptionError
from tilecast.runtime.files import open_safetensors


def bound_weights(weights: object, names: Sequence[str]) -> dict[str, Any]:
    """By name, from a mapping whose keys are among `names` or are positions in it."""
    if isinstance(weights, str | os.PathLike):
        weights = {name: it.read() for name, it in open_safetensors(weights).tensors.items()}
    if not isinstance(weights, Mapping | None):
        fix = "map the names or the positions of arguments to their values"
        raise OptionError(f"weights is {type(weights).__name__}", fix=fix)
    aliases: dict[str | int, str] = {f"arg{at}": name for at, name in enumerate(names)}
    aliases |= dict(enumerate(names)) | {name: name for name in names}
    bound = {}
    for key, value in (weights or {}).items():
        if key not in aliases:
            close = difflib.get_close_matches(str(key), names, 1)
            fix = f"did you mean {close[0]!r}?" if close else f"use a position below {len(names)}"
            fix = fix if names else "give the function parameters with names"
            raise InputError(f"weights names the unknown argument {key!r}", fix=fix)
        if aliases[key] in bound:
            raise InputError(f"weights gives the argument {aliases[key]!r} twice")
        bound[aliases[key]] = value
    return bound
