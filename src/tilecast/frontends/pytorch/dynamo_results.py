"""Lays the results of one of Dynamo's graphs out in memory as torch would have.

The code after a graph break may write to a result, and count on its views or its base changing
too. A program knows only values: it gives each result contiguous, in whatever memory suits it.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.multiprocessing.reductions import StorageWeakRef

from tilecast.errors import UnsupportedError

_REMEMBERED_SHAPES = 256


class _Layout(NamedTuple):
    """In elements. Each number is an int, or else a sympy expression."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any

    @property
    def end(self) -> int:
        reaches = ((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else self.offset + sum(reaches) + 1


class ResultLayouts:
    def __init__(self, graph: GraphModule) -> None:
        inputs = [it.meta["example_value"] for it in graph.graph.find_nodes(op="placeholder")]
        returned = graph.graph.output_node().args[0]
        results: list[Tensor] = [getattr(it, "meta", {}).get("example_value") for it in returned]
        owners = {_memory_of(it): at for at, it in enumerate(inputs) if isinstance(it, Tensor)}
        sharers = defaultdict(list)
        for at, result in enumerate(results):
            if isinstance(result, Tensor):
                sharers[_memory_of(result)].append(at)

        # The results that lie in one block of memory, and the input that they are views of, if any.
        self._groups = [(members, owners.get(memory)) for memory, members in sharers.items()]
        layouts: dict[int, _Layout] = {}
        for members, owner in self._groups:
            base = results[members[0]] if owner is None else inputs[owner]
            if any(results[at].dtype != base.dtype for at in members):
                problem = "views of one tensor as different types cross a graph break"
                raise UnsupportedError(problem, fix="clone one of them")
            start = 0 if owner is None else base.storage_offset()
            layouts |= {at: _traced_layout(results[at], start) for at in members}

        # Dynamo passes each symbol that the graph mentions, as a number or as a size of a tensor.
        self._sources = {
            _expression(size): (at, place)
            for at, traced in enumerate(inputs)
            for place, size in enumerate(_numbers_in(traced))
            if getattr(_expression(size), "is_Symbol", False)
        }
        self._layouts = lru_cache(_REMEMBERED_SHAPES)(partial(_solved, layouts, [*self._sources]))

    def restored(self, results: Sequence[Any], arguments: Sequence[Any]) -> tuple[Any, ...]:
        sizes = tuple(_numbers_in(arguments[at])[place] for at, place in self._sources.values())
        layouts, restored = self._layouts(sizes), [*results]
        taken: set[int] = set()
        for members, owner in self._groups:
            if owner is not None:
                base = arguments[owner].detach()
            elif len(members) == 1 and _is_laid_out(
                own := results[members[0]], layouts[members[0]]
            ):
                # The passes may have found it equal to another result, or to an input.
                if own.data_ptr() in taken or _is_among(own, arguments):
                    restored[members[0]] = own.clone()
                taken.add(own.data_ptr())
                continue
            else:
                base = results[members[0]].new_empty(max(layouts[at].end for at in members))
            for at in members:
                shape, strides, offset = layouts[at]
                restored[at] = base.as_strided(shape, strides, base.storage_offset() + offset)
                if owner is None:
                    _fill(restored[at], results[at])
        return tuple(restored)


def _memory_of(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _numbers_in(argument: Any) -> tuple[Any, ...]:
    if isinstance(argument, Tensor):
        return *argument.shape, *argument.stride(), argument.storage_offset()
    return (argument,)


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _traced_layout(tensor: Tensor, start: Any) -> _Layout:
    shape, strides = (tuple(map(_expression, it)) for it in (tensor.shape, tensor.stride()))
    return _Layout(shape, strides, _expression(tensor.storage_offset()) - _expression(start))


def _solved(
    layouts: dict[int, _Layout], symbols: Sequence[Any], sizes: Sequence[int]
) -> dict[int, _Layout]:
    known = dict(zip(symbols, sizes, strict=True))

    def solve(size: Any) -> int:
        try:
            return size if isinstance(size, int) else int(size.subs(known))
        except TypeError:
            raise UnsupportedError(
                "the size of a result depends on the values of a tensor"
            ) from None

    return {
        at: _Layout(tuple(map(solve, it.shape)), tuple(map(solve, it.strides)), solve(it.offset))
        for at, it in layouts.items()
    }


def _is_laid_out(tensor: Tensor, layout: _Layout) -> bool:
    axes = zip(layout.shape, layout.strides, tensor.stride(), strict=True)
    return all(size <= 1 or wanted == actual for size, wanted, actual in axes)


def _is_among(result: Tensor, arguments: Sequence[Any]) -> bool:
    address = result.data_ptr()
    return any(isinstance(it, Tensor) and it.data_ptr() == address for it in arguments)


def _fill(view: Tensor, values: Tensor) -> None:
    """Torch refuses to copy into an axis that was expanded."""
    once = tuple(slice(None if stride else 1) for stride in view.stride())
    view[once].copy_(values[once])
