"""The programs behind one model: one for each part, and for each kind of inputs that it gets."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from tilecast.runtime.program import Program
from tilecast.runtime.tensors import is_tensor


class Programs:
    def __init__(self) -> None:
        self.compiled: list[Program] = []
        self._by_kind: dict[str, Program] = {}
        self._lock = threading.Lock()

    def find(
        self,
        part: str,
        inputs: Mapping[str, Any],
        compile: Callable[[Mapping[str, Any], str], Program],
    ) -> Program:
        """`compile` gets the inputs and their kind, if these are the first of that kind."""
        kind = repr((part, _kind_of(inputs)))
        with self._lock:
            if kind not in self._by_kind:
                self._by_kind[kind] = compile(inputs, kind)
                self.compiled.append(self._by_kind[kind])
        return self._by_kind[kind]


def _kind_of(argument: Any) -> Any:
    """What a program is specific to: all but the sizes of tensors and the width of integers."""
    if is_tensor(argument):
        return "tensor", argument.ndim, "float" in str(argument.dtype)
    if isinstance(argument, Mapping):
        return sorted((str(name), _kind_of(it)) for name, it in argument.items())
    return list(map(_kind_of, argument)) if isinstance(argument, tuple | list) else argument
