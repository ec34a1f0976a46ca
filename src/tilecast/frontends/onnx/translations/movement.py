"""Ops that rearrange or repeat elements."""

from tilecast.frontends.onnx.constants import literal
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size, ceildiv, evaluate, exact_quotient, magnitude, maximum, product
from tilecast.library import movement

translates("Identity", "OptionalGetElement")(lambda op, x: x)


@translates("Reshape")
def reshape(op: OnnxOp, x: Value, shape: Value) -> Value:
    """A 0 copies the old size, and a -1 takes what is left."""
    copies_zeros, sizes = not op.get("allowzero"), op.shapes.formulas(shape)
    if None in sizes:
        found = op.shapes.sizes(_resolved(shape, x, copies_zeros))
        sizes = [new if size is None else size for size, new in zip(sizes, found, strict=True)]
    new: list[Size] = [
        x.shape[axis] if size == 0 and copies_zeros else size or 0
        for axis, size in enumerate(sizes)
    ]
    if -1 in new:
        require(new.count(-1) == 1, f"the shape {new} leaves two sizes open")
        others = product(size for size in new if size != -1)
        rest = exact_quotient(x.type.elements, others)
        new[new.index(-1)] = x.type.elements // maximum(others, 1) if rest is None else rest
    return ops.reshape(x, new)


def _resolved(shape: Value, x: Value, copies_zeros: bool) -> Value:
    """A shape that comes from data, without its zeros and its -1."""
    if copies_zeros:
        old = [
            x.shape[axis] if axis < x.rank else 0 for axis in range(evaluate(shape.shape[0], {}))
        ]
        shape = ops.select(shape.equals(0), literal(old, I64), shape)
    others = abs(ops.reduce("multiply", shape, [0])).maximum(1)
    return ops.select(shape.equals(-1), x.type.elements / others, shape)


@translates("Flatten")
def flatten(op: OnnxOp, x: Value) -> Value:
    axis = x.rank if op["axis"] == x.rank else op.axis(x)
    return ops.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@translates("Squeeze")
def squeeze(op: OnnxOp, x: Value, axes: Value | None = None) -> Value:
    named = op.integers(axes, "axes")
    if named is None or (not named and axes is None):
        named = [axis for axis, size in enumerate(x.shape) if size == 1]
        for size in x.shape:
            if not isinstance(size, int):
                op.shapes.demand(magnitude(size - 1) - 1, f"{size} not to be 1, for a Squeeze")
    dropped = op.axes(x, named)
    for axis in dropped:
        op.shapes.unify(x.shape[axis], 1)
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@translates("Unsqueeze")
def unsqueeze(op: OnnxOp, x: Value, axes: Value | None = None) -> Value:
    named = op.integers(axes, "axes") or []
    added, old = op.axes(x.rank + len(named), named), iter(x.shape)
    return ops.reshape(
        x, [1 if axis in added else next(old) for axis in range(x.rank + len(added))]
    )


@translates("Transpose")
def transpose(op: OnnxOp, x: Value) -> Value:
    return ops.transpose(x, op.get("perm") or reversed(range(x.rank)))


@translates("Expand")
def expand(op: OnnxOp, x: Value, shape: Value) -> Value:
    formulas, sizes = op.shapes.formulas(shape), op.shapes.sizes(shape)
    # A size from data that meets one which is not 1 can only be that one, or 1.
    for at, own in zip(range(len(sizes) - 1, -1, -1), reversed(x.shape), strict=False):
        if formulas[at] is None and own != 1:
            misfit = magnitude(sizes[at] - 1) * magnitude(sizes[at] - own)
            op.shapes.demand(-misfit, f"{sizes[at]} to be 1 or {own}")
            sizes[at] = own
    whole = op.shapes.broadcast_shape(x.shape, sizes)
    return ops.broadcast(op.shapes.fitted(x, whole), whole)


@translates("Tile")
def tile(op: OnnxOp, x: Value, counts: Value) -> Value:
    require(counts.shape == (x.rank,), f"{counts.type} does not give a count for each axis")
    return movement.tile(x, op.shapes.sizes(counts))


@translates("Concat")
def concat(op: OnnxOp, *parts: Value) -> Value:
    parts = tuple(part for part in parts if part.shape != (0,)) or parts
    axis = op.axis(parts[0])
    shape = [*parts[0].shape]
    for part in parts:
        require(part.rank == len(shape), f"cannot join {parts[0].type} and {part.type}")
        for other in set(range(part.rank)) - {axis}:
            shape[other] = op.shapes.unify(shape[other], part.shape[other])
    shapes = (ops.with_axis(tuple(shape), axis, part.shape[axis]) for part in parts)
    return ops.concat([*map(ops.reshape, parts, shapes)], axis)


@translates("Split")
def split(op: OnnxOp, x: Value, lengths: Value | None = None) -> list[Value]:
    axis, count = op.axis(x), len(op.wanted)
    extent = x.shape[axis]
    if not (sizes := op.shapes.sizes(lengths) if lengths else op.get("split")):
        share = ceildiv(extent, count)
        sizes = [share] * (count - 1) + [extent - share * (count - 1)]
    op.shapes.unify(sum(sizes), extent)
    return movement.split(x, axis, sizes)


@translates("DepthToSpace")
def depth_to_space(op: OnnxOp, x: Value) -> Value:
    (batch, depth, height, width), block = x.shape, op["blocksize"]
    channels = depth // block**2
    if op.choice("mode", "DCR", "CRD") == "DCR":
        blocks = ops.moved(ops.reshape(x, (batch, block, block, channels, height, width)), 3, 1)
    else:
        blocks = ops.reshape(x, (batch, channels, block, block, height, width))
    spread = ops.transpose(blocks, (0, 1, 4, 2, 5, 3))
    return ops.reshape(spread, (batch, channels, height * block, width * block))


@translates("SpaceToDepth")
def space_to_depth(op: OnnxOp, x: Value) -> Value:
    (batch, channels, *space), block = x.shape, op["blocksize"]
    height, width = (size // block for size in space)
    blocks = ops.reshape(x, (batch, channels, height, block, width, block))
    is_depth_first = op.choice("mode", "DCR", "CRD") == "DCR"
    stacked = ops.transpose(blocks, (0, 3, 5, 1, 2, 4) if is_depth_first else (0, 1, 3, 5, 2, 4))
    return ops.reshape(stacked, (batch, channels * block**2, height, width))


@translates("Trilu")
def triangle(op: OnnxOp, x: Value, offset: Value | None = None) -> Value:
    rows, columns = x.shape[-2:]
    diagonals = ops.arange(columns, 1, 2) - ops.arange(rows, 0, 2)
    edge = ops.reshape(offset, ()) if offset else 0
    return ops.select(diagonals >= edge if op["upper"] else diagonals <= edge, x, 0)


@translates("ReverseSequence")
def reverse_sequence(op: OnnxOp, x: Value, lengths: Value) -> Value:
    batch, time = op.axes(2, [op["batch_axis"], op["time_axis"]])
    lengths = ops.CheckIndex(0, x.shape[time] + 1)(op.shapes.conformed(lengths, [x.shape[batch]]))
    lengths = ops.reshape(lengths, ops.with_axis((1, 1), batch, x.shape[batch]))
    indices = [ops.arange(x.shape[axis], axis, 2) for axis in (0, 1)]
    indices[time] = ops.select(indices[time] < lengths, lengths - 1 - indices[time], indices[time])
    return ops.Gather()(x, *indices)
