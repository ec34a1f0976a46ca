"""One call's tensors: arguments on their way in, values, and results on their way out."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from tilecast.backends.cuda.kernels.library import ALIGNED
from tilecast.backends.cuda.layout import Layout, view_of
from tilecast.errors import InputError
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value
from tilecast.ir.sizes import Symbol, evaluate
from tilecast.ir.storage import storage_of
from tilecast.runtime.tensors import TorchArray, as_torch, to_numpy, to_torch
from tilecast.runtime.weights import PreparedWeights


class Call:
    """State is changed where it lies. Other arguments are copied into the arena."""

    def __init__(
        self,
        graph: Graph,
        weights: PreparedWeights,
        block: torch.Tensor,
        layout: Layout,
        sizes: Mapping[Symbol, int],
    ) -> None:
        self._graph, self._weights, self._block, self._layout = graph, weights, block, layout
        self.sizes = dict(sizes)
        self.states: dict[Value, torch.Tensor] = {}
        self._arguments: dict[Value, Array] = {}

    def take(self, arguments: Sequence[Array]) -> None:
        self._arguments = dict(zip(self._graph.inputs, arguments, strict=True))
        for parameter, argument in self._arguments.items():
            if isinstance(parameter.op, ops.State):
                self.states[parameter] = self._state(parameter.op, argument)
            else:
                self.tensor(parameter).copy_(as_torch(argument, parameter.dtype))

    def tensor(self, value: Value) -> torch.Tensor:
        storage, shape = storage_of(value), [evaluate(size, self.sizes) for size in value.shape]
        if isinstance(storage.op, ops.Weight):
            return to_torch(self._weights[storage.op.label]).view(shape)
        if storage in self.states:
            return self.states[storage].view(shape)
        return view_of(self._block, self._layout.offsets[storage], value.dtype, shape)

    def results(self) -> list[Array]:
        """The caller's own copies: on the GPU if an argument was, and otherwise on the host."""
        for parameter, state in self.states.items():
            if (given := to_torch(self._arguments[parameter])).data_ptr() != state.data_ptr():
                given.copy_(state)
        tensors = (it for at, it in self._arguments.items() if not isinstance(at.op, ops.History))
        is_on_device = any(isinstance(it, TorchArray) and self._is_here(it) for it in tensors)
        return [self._result(output, is_on_device) for output in self._graph.outputs]

    def _result(self, output: Value, is_on_device: bool) -> Array:
        tensor = self.tensor(output)
        if (storage := storage_of(output)) in self.states:
            return self._arguments[storage].reshape(tuple(tensor.shape))
        if is_on_device:
            return TorchArray.of(tensor.clone())
        return to_numpy(tensor.to("cpu", copy=True), "a result")

    def _is_here(self, argument: TorchArray) -> bool:
        return argument.tensor.device.type == self._block.device.type

    def _state(self, op: ops.State, argument: Array) -> torch.Tensor:
        """State from elsewhere is fetched for the call, and written back after it."""
        is_writable = not isinstance(argument, np.ndarray) or argument.flags.carray
        if argument.dtype != op.dtype or not is_writable or not to_torch(argument).is_contiguous():
            fix = f"pass a contiguous, writable tensor of {op.dtype.name}"
            raise InputError(f"input {op.label!r} cannot be changed in place", fix=fix)
        tensor, place = to_torch(argument), self._block.device
        is_usable = tensor.device == place and tensor.data_ptr() % ALIGNED == 0
        return tensor if is_usable else tensor.to(place, copy=True)
