"""Questions about the nodes of an exported graph."""

import operator
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.fx import GraphModule, Node

from tilecast.frontends.pytorch.internals import OpOverload, pytree
from tilecast.ir.graph import Origin

_FRAME = re.compile(r'File "(.+)", line (\d+)')
TORCH_FOLDER = str(Path(torch.__file__).parent / "_")[:-1]


def calls(module: GraphModule) -> Iterator[Node]:
    """Every call, those in nested graphs included."""
    for part in module.modules():
        if isinstance(part, GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")


def origin_of(node: Node) -> Origin:
    path, _ = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", None))
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    lines = [
        f"{Path(file).name}:{line}" for file, line in frames if not file.startswith(TORCH_FOLDER)
    ]
    return Origin(path, lines[-1] if lines else "")


def is_in_place(node: Node) -> bool:
    is_mutable = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
    return is_mutable and node.target is not torch.ops.aten.detach_.default


def has_complex(node: Node) -> bool:
    """Whether it takes or gives complex numbers."""
    recorded = pytree.tree_leaves([it.meta.get("val") for it in (node, *node.all_input_nodes)])
    return any(torch.is_tensor(it) and it.is_complex() for it in recorded)


def is_about_sizes(node: Node) -> bool:
    """Arithmetic on sizes, which the node's recorded value already spells out."""
    from_data = node.meta.get("unbacked_bindings")
    symbolic = torch.SymInt | torch.SymBool | torch.SymFloat | int | float
    return isinstance(node.meta.get("val"), symbolic) and not from_data


def is_assertion(node: Node) -> bool:
    """A check on sizes or types, which the guards and the signature repeat."""
    return str(node.target).startswith(
        ("aten._assert_scalar", "aten._assert_tensor_metadata", "aten.sym_constrain_range")
    )


def is_assertion_on_data(node: Node) -> bool:
    return str(node.target).startswith("aten._assert_async")


def wrapped_graph_at(node: Node) -> int | None:
    """Which argument is the graph of a block that switches gradients, or turns autocast off."""
    if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
        return 1
    is_autocast = node.target is torch.ops.higher_order.wrap_with_autocast
    return 4 if is_autocast and not node.args[2] else None


def is_branch(node: Node) -> bool:
    return node.target is torch.ops.higher_order.cond


def is_number_from_data(node: Node) -> bool:
    return node.target in (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)


def is_structural(node: Node) -> bool:
    """Whether the importer handles the node itself, with no translation."""
    is_plumbing = node.target is operator.getitem or wrapped_graph_at(node) is not None
    return (
        is_plumbing
        or is_branch(node)
        or is_number_from_data(node)
        or is_about_sizes(node)
        or is_assertion(node)
        or is_assertion_on_data(node)
    )
