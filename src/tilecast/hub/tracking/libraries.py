"""Tells installed code, which is known by its name and version, from the user's own."""

import sys
from functools import cache
from typing import Any

_WHEREVER_INSTALLED = {"numpy", "peft", "tilecast", "torch", "transformers"}


def home_of(function: Any) -> str:
    """The module that it was written in. `functools.wraps` makes `__module__` name another."""
    return getattr(function, "__globals__", {}).get("__name__", "")


@cache
def is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names | _WHEREVER_INSTALLED or "-packages" in path


@cache
def version_of(module: str) -> str | None:
    """Of the installed package that holds it, if that has one."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return sys.version
    version = getattr(sys.modules.get(package), "__version__", None)
    return str(version) if version and is_installed(module) else None
