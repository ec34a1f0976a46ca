"""One call's tensors: arguments on their way in, values, and results on their way out."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from tilecast.backends.cuda.device import Device
from tilecast.backends.cuda.kernels.library import ALIGNED
from tilecast.backends.cuda.layout import view_of
from tilecast.errors import InputError
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph, Value
from tilecast.ir.sizes import Symbol, evaluate
from tilecast.ir.storage import storage_of
from tilecast.runtime.tensors import TorchArray, as_torch, to_numpy, to_torch
from tilecast.runtime.weights.store import PreparedWeights


class CallTensors:
    """A recording has fixed addresses, so most arguments and results pass through the arena.

    `held` has those that do not: state, tensors that never move, and all of a call that is never
    recorded.
    """

    def __init__(
        self,
        graph: Graph,
        weights: PreparedWeights,
        arguments: Sequence[Array],
        sizes: Mapping[Symbol, int],
        device: Device,
        is_recorded: bool,
    ) -> None:
        self._graph, self._weights, self._place = graph, weights, device.place
        self._arguments = dict(zip(graph.inputs, arguments, strict=True))
        self.sizes = dict(sizes)
        self.held: dict[Value, torch.Tensor] = {}
        self._borrowed: list[tuple[torch.Tensor, torch.Tensor]] = []
        for parameter, argument in self._arguments.items():
            if isinstance(parameter.op, ops.State):
                self.held[parameter] = self._state(parameter.op, argument)
            elif isinstance(argument, TorchArray) and argument.dtype == parameter.dtype:
                may_stay = argument.never_moves or not is_recorded
                if may_stay and self._is_usable(argument.tensor):
                    self.held[parameter] = argument.tensor
        for storage in map(storage_of, graph.outputs):
            if not is_recorded and storage not in self.held:
                self.held[storage] = device.empty(self._shape(storage), storage.dtype)

    def move_in(self, block: torch.Tensor, offsets: Mapping[Value, int]) -> None:
        self._block, self._offsets = block, offsets
        for parameter, argument in self._arguments.items():
            if parameter not in self.held:
                self.tensor(parameter).copy_(as_torch(argument, parameter.dtype))

    def tensor(self, value: Value) -> torch.Tensor:
        storage, shape = storage_of(value), self._shape(value)
        if isinstance(storage.op, ops.Weight):
            return to_torch(self._weights[storage.op.label]).view(shape)
        if storage in self.held:
            return self.held[storage].view(shape)
        return view_of(self._block, self._offsets[storage], value.dtype, shape)

    def results(self) -> list[Array]:
        """The caller's own: on the GPU if an argument was, and otherwise on the host."""
        for given, state in self._borrowed:
            with torch.inference_mode():  # the only mode that may write to a tensor made in it
                given.copy_(state)
        is_on_device = any(
            isinstance(argument, TorchArray) and argument.tensor.device.type == self._place.type
            for parameter, argument in self._arguments.items()
            if not isinstance(parameter.op, ops.Pages)
        )
        return [self._result(output, is_on_device) for output in self._graph.outputs]

    def _result(self, output: Value, is_on_device: bool) -> Array:
        storage = storage_of(output)
        if storage in self._arguments:
            return self._arguments[storage].reshape(self._shape(output))
        tensor, place = self.tensor(output), self._place if is_on_device else "cpu"
        own = tensor.to(place, copy=storage not in self.held)
        return TorchArray.of(own) if is_on_device else to_numpy(own, "a result")

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(evaluate(size, self.sizes) for size in value.shape)

    def _is_usable(self, tensor: torch.Tensor) -> bool:
        is_here = tensor.device == self._place and tensor.data_ptr() % ALIGNED == 0
        return is_here and tensor.is_contiguous() and not tensor.is_neg()

    def _state(self, op: ops.State, argument: Array) -> torch.Tensor:
        """State from elsewhere is fetched for the call, and written back after it."""
        is_writable = not isinstance(argument, np.ndarray) or argument.flags.carray
        if argument.dtype != op.dtype or not is_writable or not to_torch(argument).is_contiguous():
            fix = f"pass a contiguous, writable tensor of {op.dtype.name}"
            raise InputError(f"input {op.label!r} cannot be changed in place", fix=fix)
        if self._is_usable(given := to_torch(argument)):
            return given
        fetched = given.to(self._place, copy=True)
        self._borrowed.append((given, fetched))
        return fetched
