"""Scalar arguments that a function uses as sizes, as exports with dynamic shapes lead with."""

from collections.abc import Mapping, Sequence

from tilecast.frontends.stablehlo.shapes import LARGEST_SIZE
from tilecast.ir import ops
from tilecast.ir.dtypes import I32, I64
from tilecast.ir.graph import Value
from tilecast.ir.ops.sources import label_of
from tilecast.ir.sizes import Size, at_most, minimum, symbol
from tilecast.runtime.signature import Guard


def own_size(argument: Value) -> Size | None:
    """The symbol for an input's value, if that could be a size."""
    is_scalar = argument.rank == 0 and argument.dtype in (I32, I64)
    return symbol(label_of(argument), 1) if is_scalar else None


def size_effects(sizes: Mapping[Value, Size], guards: Sequence[Guard]) -> list[Value]:
    """Reads each argument at the start of a call, and holds it to the size that it stood for."""
    found, guards = [], list(guards)
    for argument, size in sizes.items():
        own = own_size(argument)
        assert own is not None
        found.append(ops.FindSize(own)(ops.cast(argument, I64)))
        guards.append(Guard(minimum(size - own, own - size), f"{own} to equal {size}"))
        guards.append(Guard(LARGEST_SIZE - own, f"{own} to fit 32 bits"))
    doubtful = (guard for guard in guards if not at_most(0, guard.margin))
    return found + [ops.RequireSize(guard.margin, guard.requirement)() for guard in doubtful]
