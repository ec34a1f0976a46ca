"""Writes through `unfold` and `expand`, which torch removes wrongly from an exported graph.

It carries such a write back to the base as it would a gradient: elements outside every window
become zeros, and the copies of an element are summed.
"""

import operator
from collections.abc import Iterator

import torch
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from tilecast.errors import ModelError
from tilecast.frontends.pytorch.fx import calls, is_in_place, origin_of
from tilecast.frontends.pytorch.internals import statically_known_true

_EXPANSIONS = "aten.expand", "aten.broadcast_to"


def mend_view_writes(module: GraphModule) -> bool:
    """Spells windows that are written to as plain views, and refuses what cannot be.

    Gives whether the graph has changed, and so must be traced again.
    """
    written = {view: it for it in calls(module) if is_in_place(it) for view in _views_under(it)}
    windows = [it for it in written if it.target is torch.ops.aten.unfold.default]
    for view, write in written.items():
        if (view in windows and not _is_tiling(view)) or _is_expansion(view):
            problem = f"the model writes through {view.target}, whose elements may share memory"
            raise ModelError(problem, at=origin_of(write), fix="call .clone() on the view first")
    for view in windows:
        _respell_windows(view)
    return bool(windows)


def _views_under(write: Node) -> Iterator[Node]:
    """The steps from what is written back to the tensor that owns the memory."""
    node = write.args[0]
    while isinstance(node, Node) and node.args and _storages(node) & _storages(write):
        yield node
        node = node.args[0]


def _storages(node: Node) -> set[StorageWeakRef]:
    value = node.meta.get("val")
    tensors = value if isinstance(value, list | tuple) else [value]
    dense = (it for it in tensors if isinstance(it, torch.Tensor) and it.layout == torch.strided)
    return {StorageWeakRef(it.untyped_storage()) for it in dense}


def _is_expansion(view: Node) -> bool:
    if not str(view.target).startswith(_EXPANSIONS):
        return False
    axes = zip(view.meta["val"].shape, view.meta["val"].stride(), strict=True)
    return any(
        statically_known_true(stride == 0) and not statically_known_true(size <= 1)
        for size, stride in axes
    )


def _is_tiling(view: Node) -> bool:
    """Whether its windows are single elements, or follow each other with no gap."""
    _, _, size, step = view.args
    return size in (1, step) and view.meta["val"].dim() > 1


def _respell_windows(view: Node) -> None:
    aten, (x, dim, size, step) = torch.ops.aten, view.args
    axis, call = dim % (view.meta["val"].dim() - 1), view.graph.call_function
    with view.graph.inserting_before(view):
        if size == 1:
            picked = call(aten.slice.Tensor, (x, axis, None, None, step))
            view.target, view.args = aten.unsqueeze.default, (picked, -1)
            return
        count = call(operator.floordiv, (call(aten.sym_size.int, (x, axis)), size))
        covered = call(aten.slice.Tensor, (x, axis, 0, call(operator.mul, (count, size))))
        split = call(aten.unflatten.int, (covered, axis, [count, size]))
        view.target, view.args = aten.movedim.int, (split, axis + 1, -1)
