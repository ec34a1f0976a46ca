"""Extends another package once a program imports it, and so never imports it in vain."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, extend: Callable[[Any], None]) -> None:
    """`extend` gets the module: now, if it is already imported."""
    if name in sys.modules:
        extend(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, extend))


class _Watcher:
    def __init__(self, name: str, extend: Callable[[Any], None]) -> None:
        self._name, self._extend = name, extend

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (other.find_spec(name, path) for other in later)), None)
        if spec is not None:
            load = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    self._extend(module)

            spec.loader.exec_module = exec_module
        return spec
