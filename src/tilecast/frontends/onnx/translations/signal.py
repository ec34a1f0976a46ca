"""Fourier transforms and filter banks."""

from tilecast.frontends.onnx.tensors import dtype_of
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F64
from tilecast.ir.graph import Value
from tilecast.library import fourier
from tilecast.library.movement import split

_LEAST_FLOAT = 2.0**-126
_MEL_CORNER = 700  # in hertz; the scale is about linear below it, and logarithmic above


@translates("DFT")
def dft(op: OnnxOp, x: Value, length: Value | None = None, along: Value | None = None) -> Value:
    (named,) = op.shapes.fixed(along, "the axis of DFT") if along else [op.get("axis", -2)]
    axis, size = op.axis(x, named), op.shapes.size(length, 1) if length else None
    if op["inverse"]:
        return (fourier.inverse_real_dft if op["onesided"] else fourier.inverse_dft)(x, axis, size)
    return fourier.dft(x, axis, size, bool(op["onesided"]))


@translates("STFT")
def stft(
    op: OnnxOp, x: Value, hop: Value, window: Value | None = None, length: Value | None = None
) -> Value:
    x = ops.reshape(x, (*x.shape, 1)) if x.rank == 2 else x  # as torch exports real signals
    frame = op.shapes.size(length, 1) if length else (window or x).shape[0 if window else 1]
    step = op.shapes.size(hop, 1)
    op.shapes.demand(step - 1, "a positive step between frames")
    op.shapes.demand(x.shape[1] - frame, f"a signal of at least one frame, {frame} samples")
    window = window and op.shapes.conformed(window, (frame,))
    real, imaginary = split(fourier.stft(x, frame, step, window, bool(op["onesided"])), 3, [1, 1])
    # Torch exports atan2 in a form that gives -pi for an imaginary part of exactly zero, where its
    # own gives pi, and NaN if the real part is zero too. ONNX Runtime's rounding errors hide that,
    # and so does the least normal float.
    nudged = ops.select(imaginary.equals(0) & (real <= 0), _LEAST_FLOAT, imaginary)
    return ops.concat([real, nudged], 3)


@translates("MelWeightMatrix")
def mel_filters(op: OnnxOp, bands: Value, length: Value, *frequencies: Value) -> Value:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    count, size = op.shapes.size(bands), op.shapes.size(length)
    rate, low, high = (ops.cast(ops.reshape(own, ()), F64) for own in frequencies)
    low, high = (ops.elementwise("log1p", edge / _MEL_CORNER) for edge in (low, high))

    def corner(offset: int) -> Value:
        mels = ops.cast(ops.arange(count) + offset, F64) * (high - low) / (count + 2) + low
        hertz = _MEL_CORNER * ops.elementwise("expm1", mels)
        return ops.elementwise("floor", hertz * (size + 1) / rate)

    left, peak, right = map(corner, range(3))
    bins = ops.cast(ops.arange(size // 2 + 1, 0, 2), F64)
    slopes = ops.select(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = ops.select(bins.equals(peak), 1, slopes.maximum(0))
    return ops.cast(weights, dtype_of(op["output_datatype"]))
