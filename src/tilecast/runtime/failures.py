"""The error for a check that failed inside a kernel."""

from collections.abc import Mapping
from typing import Any

from tilecast.errors import InputError
from tilecast.ir import ops
from tilecast.ir.graph import Node, ancestors
from tilecast.ir.sizes import Symbol
from tilecast.ir.storage import body_of


def failed_check(step: Node, check: Node, value: int, sizes: Mapping[Symbol, int]) -> InputError:
    """It names the inputs that the bad value came from."""
    op: Any = check.op.with_sizes(sizes)
    upstream, parameters = ancestors(check.operands), body_of(step).inputs
    read = [
        it for it, inner in zip(step.operands, parameters, strict=True) if inner.node in upstream
    ]
    names = [repr(node.op.label) for node in ancestors(read) if isinstance(node.op, ops.Input)]
    fix = f"check the values and the length of {' and '.join(names)}" if names else ""
    return InputError(op.complaint(value), at=check.origin, fix=fix or "the input may be too long")
