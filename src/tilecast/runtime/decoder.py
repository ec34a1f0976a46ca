"""A program that goes on from where its last call ended, and the handle that remembers where."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tilecast.errors import InputError, UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import Array, DType
from tilecast.ir.sizes import evaluate
from tilecast.runtime.model import Model
from tilecast.runtime.program import Builder, Executable, Program
from tilecast.runtime.signature import Call, Signature

_Kind: TypeAlias = tuple[DType, tuple[int, ...]]


class Histories:
    """The memory behind each `History` of a decoder. It belongs to the caller."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self._layout: str | None = None

    def require_layout(self, layout: str) -> None:
        """Programs can share histories only if they pack them alike."""
        if self._buffers and layout != self._layout:
            problem = "the cache was filled under other settings, or before the model was changed"
            raise InputError(problem, fix="start with an empty one")
        self._layout = layout

    def fitted(self, label: str, kind: _Kind, executable: Executable) -> Array:
        """The buffer, made or resized if need be."""
        dtype, shape = kind
        old = self._buffers.get(label)
        if old is not None and old.shape == shape:
            return old
        if old is not None and len(old) != shape[0]:
            raise InputError(f"the cache has {len(old)} sequences, and the input has {shape[0]}")
        new = self._buffers[label] = executable.zeros(shape, dtype)
        if old is not None:
            shared = tuple(map(slice, np.minimum(old.shape, shape)))
            new[shared] = old[shared]
        return new

    def select(self, sequences: Array) -> None:
        """Keep these sequences of the batch, in this order, as beam search does."""
        self._buffers = {label: buffer[sequences] for label, buffer in self._buffers.items()}


class Decoder(Program):
    """Takes `histories=` besides the model's inputs, and appends to those in place."""

    def __init__(
        self, model: Model, signature: Signature, executable: Executable, builder: Builder
    ) -> None:
        super().__init__(model, signature, executable, builder)
        histories = {
            it.op.label: it.type for it in executable.graph.inputs if isinstance(it.op, ops.History)
        }
        self._types = list(set(histories.values()))  # layers repeat theirs
        self._kinds = [(label, self._types.index(type_)) for label, type_ in histories.items()]
        self._layout = repr(sorted(histories.items()))

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        inputs = dict(kwargs)
        histories = inputs.pop("histories", None) or Histories()
        histories.require_layout(self._layout)
        call = super()._bind(args, inputs)
        sizes = dict(call.sizes)
        kinds = [(it.dtype, tuple(evaluate(n, sizes) for n in it.shape)) for it in self._types]
        buffers = (
            histories.fitted(label, kinds[at], self._executable) for label, at in self._kinds
        )
        return replace(call, arrays=[*call.arrays, *buffers])

    def save(self, path: Any) -> NoReturn:
        fix = "keep the model's folder, and use `from_pretrained`"
        raise UnsupportedError("a file cannot hold a program that generates text", fix=fix)

    def __reduce__(self) -> NoReturn:
        problem = "a program that generates text cannot be pickled alone"
        raise UnsupportedError(problem, fix="pickle the model that it belongs to")
