"""Branches and loops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tilecast.errors import ShapeError, UnsupportedError
from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations.registry import OnnxOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I32, I64
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.found_sizes import collecting_effects
from tilecast.ir.ops.sources import parameters
from tilecast.ir.sizes import Size, at_most, evaluate, maximum, symbols_in
from tilecast.library.movement import flip
from tilecast.library.regions import boundary, closed
from tilecast.runtime.signature import all_guards_of

_BRANCHES = "else_branch", "then_branch"
_USUAL_SIZE = 60  # stands in for a size that no example gives


@translates("If")
def branch(op: OnnxOp, condition: Value) -> list[Value]:
    condition = ops.reshape(condition, ())
    (flag,) = op.shapes.formulas(condition)
    if isinstance(flag, int):
        return op.run(_BRANCHES[bool(flag)])
    if flag is None:
        return _either(op, condition)
    try:
        with op.shapes.undone_on_error():
            demands = op.shapes.demands
            results = _either(op, condition)
            regions = results[0].op.regions
            margins = (guard.margin for region in regions for guard in all_guards_of(region))
            suits_all = all(at_most(0, margin) for margin in margins)
            require(suits_all and op.shapes.demands == demands, "a branch suits only some sizes")
            return results
    except (ShapeError, UnsupportedError):
        # The branches differ in shape, so the program takes only the sizes that lead to one.
        sizes = {own: op.importer.example_sizes.get(own, _USUAL_SIZE) for own in symbols_in(flag)}
        taken = bool(evaluate(flag, sizes))
        requirement = f"sizes for which the If at {op.origin} is {str(taken).lower()}"
        op.shapes.demand(flag - 1 if taken else -flag, requirement)
        return op.run(_BRANCHES[taken])


def _either(op: OnnxOp, condition: Value) -> list[Value]:
    outside = boundary()
    with collecting_effects(None):
        first, second = (op.run(name) for name in _BRANCHES)
    for a, b in zip(first, second, strict=True):
        if a.type != b.type:
            problem = f"one branch of an If gives {a.type}, and the other {b.type}"
            raise UnsupportedError(problem, fix="bind the input that decides it with weights=")
    shared, regions = closed(outside, (), [first, second])
    return list(ops.Case(tuple(regions)).apply(ops.cast(condition, I32), *shared))


@translates("Loop")
def loop(
    op: OnnxOp, most: Value | None = None, condition: Value | None = None, *start: Value
) -> list[Value]:
    limit, goes_on = most and ops.reshape(most, ()), ops.constant(True, BOOL)
    flag = ops.reshape(condition, ()) if condition else goes_on
    require(bool(most or condition), "a Loop has neither a count nor a condition")

    def step(turn: Value, going: Value, *state: Value) -> list[Value]:
        # The body runs only while its condition holds.
        going, *rest = op.run(
            "body", turn, ops.broadcast(goes_on, (condition or flag).shape), *state
        )
        return [ops.reshape(going, ()) if condition else goes_on, *rest]

    def has_more(turn: Value, going: Value, *_: Value) -> Value:
        return going & (turn < limit) if limit else going

    def count(first: Sequence[Value]) -> Size:
        """The outputs need their length beforehand. If it is not plain, the loop runs twice."""
        if limit and op.shapes.formulas(flag) == op.shapes.formulas(first[0]) == [1]:
            return maximum(op.shapes.size(limit, -(2**62)), 0)
        return op.shapes.size(_repeat(op, has_more, step, [flag, *start], None)[0])

    return _repeat(op, has_more, step, [flag, *start], count)[2:]


@translates("Scan")
def scan(op: OnnxOp, *operands: Value) -> list[Value]:
    if op.opset < 9:
        raise UnsupportedError("Scan is supported from opset 9", fix="export at a newer opset")
    carried = len(operands) - op["num_scan_inputs"]

    def settings(name: str, count: int) -> list[int]:
        return op.get(f"scan_{name}") or [0] * count

    rows, given = [], operands[carried:]
    axes, directions = (settings(f"input_{name}", len(given)) for name in ("axes", "directions"))
    length = given[0].shape[op.axis(given[0], axes[0])]
    for x, axis, is_reversed in zip(given, axes, directions, strict=True):
        x = ops.moved(x, op.axis(x, axis), 0)
        rows.append(
            flip(op.shapes.conformed(x, (length, *x.shape[1:])), [0] if is_reversed else [])
        )

    def step(turn: Value, *state: Value) -> list[Value]:
        return op.run("body", *state, *(ops.Gather()(x, turn) for x in rows))

    _, *results = _repeat(
        op, lambda turn, *_: turn < length, step, operands[:carried], lambda _: length
    )
    stacks = results[carried:]
    axes, directions = (settings(f"output_{name}", len(stacks)) for name in ("axes", "directions"))
    return results[:carried] + [
        ops.moved(flip(x, [0] if is_reversed else []), 0, op.axis(x, axis))
        for x, axis, is_reversed in zip(stacks, axes, directions, strict=True)
    ]


def _repeat(
    op: OnnxOp,
    has_more: Callable[..., Value],
    step: Callable[..., list[Value]],
    start: Sequence[Value],
    count: Callable[[Sequence[Value]], Size] | None,
) -> list[Value]:
    """The count of turns, the last state, and each further result of `step`, stacked.

    Both functions take the turn and the state. `count` takes what `step` gave, and gives the
    number of turns; without it, nothing is stacked.
    """
    outside, start, draws = boundary(), [ops.constant(0, I64), *start], op.importer.draws
    turn, *state = carried = parameters(value.type for value in start)
    with _inside_loop(op, turn):
        given = step(*carried)
    following, rows = [*map(_carried, [op] * len(state), given, state)], given[len(state) :]
    stacks: Sequence[Value] = ()
    if count and rows:
        op.importer.draws, after = draws, op.importer.draws  # a second run draws the same numbers
        length, op.importer.draws = count(given), after
        start += [filled(0, row.dtype, (length, *row.shape)) for row in rows]
        stacks = parameters(value.type for value in start)[len(carried) :]
    written = (ops.Put()(stack, row, turn) for stack, row in zip(stacks, rows, strict=False))
    results = [[has_more(*carried)], [turn + 1, *following, *written]]
    shared, regions = closed(outside, (*carried, *stacks), results)
    return list(ops.While(*regions).apply(*start, *shared))


@contextmanager
def _inside_loop(op: OnnxOp, turn: Value) -> Iterator[None]:
    op.importer.turns.append(turn)
    try:
        with collecting_effects(None):
            yield
    finally:
        op.importer.turns.pop()


def _carried(op: OnnxOp, new: Value, old: Value) -> Value:
    try:
        return op.shapes.conformed(new, old.shape)
    except ShapeError:
        problem = f"a value of a loop changes from {old.type} to {new.type}"
        raise UnsupportedError(problem, fix="keep its shape, or run the loop yourself") from None
