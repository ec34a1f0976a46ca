"""Runs a module in PyTorch itself, leaving its weights, its state and the random state alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.overrides import BaseTorchFunctionMode

from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.internals import OpOverload, SchemaInfo, TorchDispatchMode, pytree
from tilecast.frontends.pytorch.isolation import ONE_AT_A_TIME, warnings_ignored
from tilecast.frontends.pytorch.mapped import source_of, values_of
from tilecast.frontends.pytorch.randomness import takes_generator
from tilecast.frontends.pytorch.replica import Replica, for_inference
from tilecast.frontends.pytorch.side_effects import leaks_removed
from tilecast.ir.dtypes import Array
from tilecast.runtime.tensors import is_torch, to_numpy


@contextmanager
def eager(module: torch.nn.Module) -> Iterator["Eager"]:
    """A replica to call. What one call leaves for the next lasts until the end of the block."""
    replica = Replica(module)
    sandbox = _Sandbox(replica.tensors)
    with for_inference(replica.module), leaks_removed(replica, sandbox.has_made):
        yield Eager(replica.module, sandbox)


@dataclass(frozen=True)
class Eager:
    module: torch.nn.Module
    sandbox: TorchDispatchMode

    def __call__(self, example: Example) -> Any:
        # Under a function mode, as in export, `nn.TransformerEncoder` does not zero the padding.
        as_exported = BaseTorchFunctionMode()
        with ONE_AT_A_TIME.held, warnings_ignored(), as_exported, self.sandbox:
            private = example.transformed(lambda it: it)  # the module may write to its inputs
            return self.module(*private.args, **private.kwargs)

    def with_modules(self, example: Example) -> tuple[Any, dict[str, list[Array]]]:
        """The result, and the tensors that each module returned."""
        returned: dict[str, list[Array]] = defaultdict(list)

        def record(name: str, module: torch.nn.Module, arguments: object, result: object) -> None:
            tensors = filter(is_torch, pytree.tree_leaves(result))
            # Copied, since a later module may work in place.
            returned[name] += (to_numpy(tensor, name).copy() for tensor in tensors)

        with ExitStack() as hooks:
            for name, module in self.module.named_modules(remove_duplicate=False):
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
            return self(example), returned


@dataclass(frozen=True)
class EagerSource:
    """The module as a cross-check takes it."""

    run: Eager
    example: Example

    def result(self, arrays: Sequence[Array]) -> Any:
        return self.run(self.example.with_arrays(arrays))

    def module_results(self, arrays: Sequence[Array]) -> Mapping[str, Sequence[Array]]:
        return self.run.with_modules(self.example.with_arrays(arrays))[1]

    def flatten(self, result: Any) -> tuple[list[Any], Any]:
        return pytree.tree_flatten(result)


class _Sandbox(TorchDispatchMode):  # type: ignore[misc]
    """Copies the memory of `tensors` before an op writes to it, and has its own random state."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or Dynamo would give up for good on what it meets here, which breaks `torch.cond`."""
        return True

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)
        self._made: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()
        self._has_mapped = any(map(source_of, tensors))
        self._sharers = defaultdict(list)
        for tensor in tensors:
            self._sharers[tensor.untyped_storage().data_ptr()].append(tensor)

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if self._has_mapped:  # one op's weights at a time are in memory
            args, kwargs = pytree.tree_map_only(torch.Tensor, values_of, (args, kwargs))
        kwargs = dict(kwargs or {})
        if not hasattr(op, "_schema"):  # a branch or a loop, whose bodies may have no side effects
            return op(*args, **kwargs)
        for at, name in _written_by(op):
            for tensor in pytree.tree_leaves(args[at] if at < len(args) else kwargs.get(name)):
                if is_torch(tensor) and tensor.layout == torch.strided:
                    self._unshare(tensor)
        if takes_generator(op) and kwargs.get("generator") is None:
            op, kwargs["generator"] = op.overloadpacket, self._generator
        result = op(*args, **kwargs)
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if is_torch(tensor):
                self._made[id(tensor)] = tensor
        return result

    def has_made(self, item: object) -> bool:
        return id(item) in self._made

    def _unshare(self, written: torch.Tensor) -> None:
        if sharers := self._sharers.pop(written.untyped_storage().data_ptr(), None):
            storage = written.untyped_storage().clone()
            for tensor in (*sharers, written):
                tensor.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


@cache
def _written_by(op: OpOverload) -> list[tuple[int, str]]:
    """The arguments that it may write to. Batch norm's schema does not admit to its statistics."""
    schema = SchemaInfo(op._schema)
    return [
        (at, it.name) for at, it in enumerate(op._schema.arguments) if schema.is_mutable(it.name)
    ]
