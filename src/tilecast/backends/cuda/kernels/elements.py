"""The element walker for Triton: any value of a fused region, at any tile of indices."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from tilecast.backends.cuda.kernels import maths
from tilecast.backends.cuda.kernels.code import Block, type_name
from tilecast.backends.cuda.kernels.frame import ALL, REPORT, Frame, Lanes
from tilecast.backends.elements import ElementWalker, Piece
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS, I64, DType, Number
from tilecast.ir.graph import Graph, Node, Pointwise, Value, inlined
from tilecast.ir.ops.checks import checks_in
from tilecast.ir.ops.sources import parameters
from tilecast.ir.ops.views import reshape_index
from tilecast.ir.sizes import Shape, Size, Symbol, flatten

# A check has two words in the report: whether it failed, and a value that did.
WORDS_PER_CHECK = 2


class Kernel(Frame, ElementWalker[Block, Lanes]):
    """A frame that can compute the values of its region."""

    def __init__(self, body: Graph, growing: Collection[Symbol]) -> None:
        super().__init__(body, growing)
        self.pinned = {}

    def element(self, value: Value, index: Shape, lanes: Lanes) -> Block:
        """`value` at `index`. Idle lanes read nothing, and hold anything."""
        return self._element(value, index, lanes)

    def applied(self, function: Graph, *operands: Block) -> list[Block]:
        """A function of scalars, in each lane."""
        inputs = parameters(parameter.type for parameter in function.inputs)
        self.pinned.update(zip(inputs, operands, strict=True))
        outputs = inlined(function, inputs)
        return [maths.widen(self, self.element(output, (), ALL)) for output in outputs]

    def finish(self, shape: Shape, index: Shape, lanes: Lanes) -> None:
        """Compute and store the kernel's results where `index` lies in `shape`."""
        for result, pointer in self.results.items():
            value = self.element(result, reshape_index(index, shape, result.shape), lanes)
            place = self.size(flatten(index, shape))
            self.store(pointer, place, maths.cast(self, value, result.dtype), lanes)

    def fill(self, x: Block, lanes: Lanes, idle: Number) -> Block:
        """`x` in the lanes at work, and `idle` in the others."""
        conditions = lanes.bounds + lanes.conditions
        if not conditions or (idle == 0 and x.zero_unless.issuperset(conditions)):
            return x
        x = maths.widen(self, x)
        return self.select(self.all_of(conditions), x, self.constant(idle, x.dtype))

    def store(self, pointer: str, place: Block, x: Block, lanes: Lanes) -> None:
        """Lanes that share a place must agree on the value."""
        guards = lanes.guarding(place.axes | x.axes)
        mask = f", {self.all_of(guards)}" if guards else ""
        self.emit(f"tl.store({self._address(pointer, place, (x, *guards))}, {x}{mask})")

    def load(self, value: Value, place: Block, lanes: Lanes) -> Block:
        return self.read(self.operands[value], value.dtype, place, lanes)

    def read(self, pointer: str, dtype: DType, place: Block, lanes: Lanes) -> Block:
        guards = lanes.guarding(place.axes)
        address = self._address(pointer, place, guards)
        if not guards:
            return self.let(dtype, "tl.load({})", address)
        loaded = self.let(dtype, "tl.load({}, {}, 0.0)", address, self.all_of(guards))
        return replace(loaded, zero_unless=frozenset(guards))

    def _address(self, pointer: str, place: Block, others: tuple[Block, ...]) -> Block:
        """Triton wants a pointer for each lane of the mask and of the value."""
        for other in others:
            if not other.axes <= place.axes:
                spread = "{} + tl.full({}.shape, 0, INDEX)"
                place = self.let(place.dtype, spread, place, other)
        return self.let(I64, "{} + {}", pointer, place)

    def _compute_once(self, value: Value, index: Shape, lanes: Lanes) -> Block:
        if (value, index, lanes) not in self.known:
            self.known[value, index, lanes] = self._compute(value, index, lanes)
        return self.known[value, index, lanes]

    def _compute(self, value: Value, index: Shape, lanes: Lanes) -> Block:
        if isinstance(value.op, ops.Select) and _is_masked_load(value):
            # Left as it was loaded, it can go straight to the tensor cores.
            lanes = lanes.where(self.element(value.operands[0], index, lanes))
            chosen = self.element(value.operands[1], index, lanes)
            return self.fill(chosen, Lanes(conditions=lanes.conditions[-1:]), 0)
        return super()._compute(value, index, lanes)

    def _load(self, value: Value, position: Size, lanes: Lanes) -> Block:
        return self.load(value, self.size(position), lanes)

    def _as_data(self, size: Size, lanes: Lanes) -> Block:
        return self.size(size, is_data=True)

    def _concat(self, dtype: DType, pieces: Iterator[Piece], lanes: Lanes) -> Block:
        result = self.constant(0, dtype)
        for piece in pieces:
            offset, length = self.as_index(self.size(piece.offset)), self.size(piece.length)
            inside = self.let(BOOL, "({0} >= 0) & ({0} < {1})", offset, length)
            element = self.element(piece.value, piece.index, lanes.where(inside))
            result = self.select(inside, maths.widen(self, element), result)
        return result

    def _clamped(self, row: Block, extent: Size, lanes: Lanes) -> tuple[Size, Lanes]:
        clamped = self.let(I64, "tl.maximum(tl.minimum({}, {}), 0)", row, self.size(extent - 1))
        return self.name_index(self.as_index(clamped), extent), lanes

    def _apply(self, op: Pointwise, operands: list[Block]) -> Block:
        match op:
            case ops.Elementwise():
                return maths.apply(self, op.function, *operands)
            case ops.Cast():
                return maths.cast(self, operands[0], op.dtype)
            case ops.Bitcast():
                bits = maths.cast(self, operands[0], op.source), type_name(op.dtype)
                return self.let(op.dtype, "{}.to({}, bitcast=True)", *bits)
        return self.select(*(maths.widen(self, operand) for operand in operands))

    def _check(self, node: Node, x: Block, lanes: Lanes) -> None:
        """The call goes on after a failure: gathers clamp, and divisions are defined."""
        if isinstance(op := node.op, ops.CheckIndex):
            limits = (self._as_data(limit, lanes) for limit in (op.low, op.extent))
            wrong = self.let(BOOL, "({0} < {1}) | ({0} >= {2})", x, *limits)
        else:
            wrong = self.let(BOOL, "{} == 0", x)
        first = checks_in(self.body).index(node) * WORDS_PER_CHECK
        for word, fact in enumerate((self.constant(1, I64), maths.cast(self, x, I64)), first):
            self.store(REPORT, self.size(word), fact, lanes.where(wrong))


def _is_masked_load(choice: Value) -> bool:
    """Whether it selects between stored floats and +0.0."""
    _, chosen, otherwise = choice.operands
    is_zero = isinstance(otherwise.op, ops.Constant) and not any(otherwise.op.data)
    return choice.dtype in FLOATS and is_zero and _only_moves(chosen)


def _only_moves(value: Value) -> bool:
    """Whether it is stored elements in another order, with no check that must see them all."""
    if isinstance(value.op, ops.View | ops.Gather):
        return all(map(_only_moves, value.operands))
    return isinstance(value.op, ops.Input)
