"""Turns finished float32 rows into 16-bit blocks, as the last stage of a kernel."""

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.lang.maths import ROUNDER
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, fma, intrinsic, select
from tilecast.backends.cpu.lowering import block_float as blocks
from tilecast.backends.cpu.lowering.block_float import BLOCK, BLOCK_WORDS, GRAIN
from tilecast.ir.dtypes import F32, I16, I32
from tilecast.ir.ops.views import broadcast_index
from tilecast.ir.sizes import Size, evaluate, flatten, unflatten


def staging_size(k: Kernel, columns: Size) -> Size:
    """The floats of scratch memory in which so many columns of a row wait to be quantised."""
    return 0 if k.quantised is None else columns + 2 * GRAIN


def quantise_row(k: Kernel, staged: Ptr, row: Size, block: Vec | None = None) -> None:
    """Quantise a staged row, or just one block of it, if this kernel has such a result."""
    if k.quantised is None:
        return
    depth = evaluate(k.root.shape[-1], {})
    stored = k.quantised + k.size(row * blocks.words(depth))
    factors = _factors_of(k, row)

    def quantise(number: Vec, values: Ptr) -> None:
        count = (depth - number * BLOCK).minimum(BLOCK) if depth > BLOCK else k.constant(depth)
        if depth % GRAIN:
            with k.when(count < BLOCK):
                (values + count).store(k.constant(0, F32).spread(GRAIN))
        own = factors and factors + number * BLOCK
        _quantise_block(k, values, own, count, stored + number * BLOCK_WORDS)

    if block is not None:
        quantise(block, staged)
        return
    with k.loop(0, -(-depth // BLOCK)) as number:
        quantise(number, staged + number * BLOCK)


def _factors_of(k: Kernel, row: Size) -> Ptr | None:
    _, *given = k.body.outputs[-1].operands
    if not given:
        return None
    (factors,) = given
    index = broadcast_index((*unflatten(row, k.root.shape[:-1]), 0), factors.shape)
    return k.operands[factors] + k.size(flatten(index, factors.shape))


def _quantise_block(k: Kernel, values: Ptr, factors: Ptr | None, count: Vec, stored: Ptr) -> None:
    def read(at: Vec) -> Vec:
        x = (values + at).load(GRAIN)
        return x * (factors + at).load(GRAIN) if factors else x

    largest, squares = (k.variable(k.constant(0, F32).spread(GRAIN)) for _ in range(2))
    with k.loop(0, count, GRAIN) as at:
        x = read(at)
        largest.value = abs(x).bits_as(I32).maximum(largest.value.bits_as(I32)).bits_as(F32)
        squares.value = fma(x, x, squares.value)
    peak = largest.value.bits_as(I32).fold("maximum").bits_as(F32)  # as integers, NaN is greatest
    # Where the squares leave float32's range, the norm's bound of 16 times the peak stands in.
    in_range = (peak > 1e-15) & (peak < 1e15)
    norm_scale = intrinsic("sqrt", squares.value.fold("add")) * (1 / blocks.LARGEST_NORM)
    norm_scale = select(in_range, norm_scale, peak * (BLOCK**0.5 / blocks.LARGEST_NORM))
    scale = norm_scale.maximum(peak * (1 / blocks.LARGEST_VALUE)).maximum(blocks.SMALLEST_SCALE)
    stored.viewed_as(F32)[0] = scale

    inverse, pairs = 1 / scale, (stored + 1).viewed_as(I16)
    with k.loop(0, count, GRAIN) as at:
        (pairs + at).store(fma(read(at), inverse, ROUNDER).bits_as(I32).to(I16))
