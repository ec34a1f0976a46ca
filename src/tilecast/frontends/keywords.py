"""Options for a `compile` that will only happen at the first call."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tilecast.errors import OptionError
from tilecast.runtime.options import Options


def options_from(options: Mapping[str, Any]) -> Options:
    known = [field.name for field in fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise OptionError(f"there is no option {unknown[0]!r}", fix=f"use {', '.join(known)}")
    return Options(**options)
