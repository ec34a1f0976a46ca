"""Lets traced code read the values of some tensors, and of all that follows from those alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilecast.frontends.pytorch.internals import disable_current_modes, pytree

_RANGES = torch.arange, torch.linspace, torch.tensor, torch.as_tensor
_FILLS = torch.zeros, torch.ones, torch.full, torch.empty
_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


class KnownValues(TorchFunctionMode):  # type: ignore[misc]
    """Ops on known tensors run at once, and the graph gets their results as constants."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[int, torch.Tensor] = {}

    def constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """A known copy of a tensor that is no input."""
        with torch._C.DisableTorchFunction():
            return self._now(torch.clone, (tensor,), {})

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_exporting():
            return function(*args, **kwargs)
        if self._can_run(function, args, kwargs):
            return self._now(function, args, kwargs)
        # Copies, since a later write to a known tensor must not reach the graph's constant.
        is_written = getattr(function, "__name__", "").endswith(("_", "item__")) and bool(args)
        kept = args[:1] if is_written else ()
        args, kwargs = pytree.tree_map(self._frozen, (tuple(args[len(kept) :]), kwargs))
        return function(*kept, *args, **kwargs)

    def _can_run(self, function: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        leaves = pytree.tree_leaves((args, kwargs))
        slices = (it for it in leaves if isinstance(it, slice))
        leaves += [bound for it in slices for bound in (it.start, it.stop, it.step)]
        if any(isinstance(leaf, _SYMBOLIC) for leaf in leaves):
            return False
        if tensors := [leaf for leaf in leaves if torch.is_tensor(leaf)]:
            return all(id(tensor) in self._known for tensor in tensors)
        if function in _FILLS:  # one of floats is mostly there to take traced values
            return not (kwargs.get("dtype") or torch.float32).is_floating_point
        return function in _RANGES

    def _now(self, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
        if not torch.compiler.is_exporting():
            return function(*args, **kwargs)
        with torch._C.DisableTorchFunction(), disable_current_modes():
            result = function(*args, **kwargs)
        self._known |= {id(it): it for it in pytree.tree_leaves(result) if torch.is_tensor(it)}
        return result

    def _frozen(self, leaf: Any) -> Any:
        return self._now(torch.clone, (leaf,), {}) if id(leaf) in self._known else leaf
