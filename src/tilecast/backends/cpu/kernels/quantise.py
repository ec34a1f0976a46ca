"""Quantises finished float32 rows, as the last stage of a kernel."""

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.dtypes import F32
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Size, evaluate, flatten, unflatten


def staging_size(k: Kernel, columns: Size) -> Size:
    """The floats of scratch memory in which so many columns of a row wait to be quantised."""
    return columns + 2 * k.quantiser.grain if k.quantiser else 0


def quantise_row(k: Kernel, staged: Ptr, row: Size, block: Vec | None = None) -> None:
    """Quantise a staged row, or just one block of it, if this kernel has such a result."""
    if (quantiser := k.quantiser) is None:
        return
    depth, size = evaluate(k.root.shape[-1], {}), quantiser.block
    stored = k.results[k.body.outputs[-1]] + k.size(row * quantiser.words(depth))
    factors = _factors_of(k, row)

    def quantise(number: Vec, values: Ptr) -> None:
        count = (depth - number * size).minimum(size) if depth > size else k.constant(depth)
        if depth % quantiser.grain:
            with k.when(count < size):
                (values + count).store(k.constant(0, F32).spread(quantiser.grain))
        own = factors and factors + number * size
        quantiser.emit_block(k, values, own, count, stored + number * quantiser.block_words)

    if block is not None:
        quantise(block, staged)
        return
    with k.loop(0, -(-depth // size)) as number:
        quantise(number, staged + number * size)


def _factors_of(k: Kernel, row: Size) -> Ptr | None:
    _, *given = k.body.outputs[-1].operands
    if not given:
        return None
    (factors,) = given
    index = broadcast_index((*unflatten(row, k.root.shape[:-1]), 0), factors.shape)
    return k.operands[factors] + k.size(flatten(index, factors.shape))
