"""Ops that draw random numbers. They follow from a weight, so only an update changes them."""

import struct
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tilecast.frontends.onnx.tensors import dtype_of
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64, DType
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size
from tilecast.library import randomness

SEED = "random_seed"


def _seed(op: OnnxOp) -> Value:
    """Each node has a stream of its own, and each turn of a loop a part of that."""
    importer = op.importer
    importer.draws += 1
    seed = importer.constants.arrays.get(SEED, np.zeros((), I64))
    seed = seed if (seed.dtype, seed.shape) == (I64, ()) else np.zeros((), I64)
    own = op.get("seed")
    stream = importer.draws if own is None else ~int.from_bytes(struct.pack("<f", own), "little")
    numbers: list[Value | int] = [stream, *importer.turns]
    return reduce(randomness.derived_seed, numbers, importer.constants.weight(SEED, seed))


def _dtype(op: OnnxOp, like: Value | None) -> DType:
    return like.dtype if like and not op.get("dtype") else dtype_of(op["dtype"])


def _shape(op: OnnxOp, like: Value | None) -> tuple[Size, ...]:
    sizes: Sequence[Size] = like.shape if like else op["shape"]
    return tuple(sizes)


@translates("RandomNormal", "RandomNormalLike")
def normal(op: OnnxOp, like: Value | None = None) -> Value:
    drawn = randomness.normal(_seed(op), _shape(op, like), _dtype(op, like))
    return drawn * op["scale"] + op["mean"]


@translates("RandomUniform", "RandomUniformLike")
def uniform(op: OnnxOp, like: Value | None = None) -> Value:
    drawn = randomness.uniform(_seed(op), _shape(op, like), _dtype(op, like))
    return drawn * (op["high"] - op["low"]) + op["low"]


@translates("Bernoulli")
def bernoulli(op: OnnxOp, chances: Value) -> Value:
    drawn = randomness.uniform(_seed(op), chances.shape, F32)
    return ops.cast(drawn < ops.cast(chances, F32), _dtype(op, chances))


@translates("Multinomial")
def multinomial(op: OnnxOp, logits: Value) -> Value:
    batch, classes = logits.shape
    rows = ops.reshape(logits, (batch, 1, classes))
    drawn = randomness.categorical(_seed(op), rows, (batch, op["sample_size"]))
    return ops.cast(drawn, dtype_of(op["dtype"]))
