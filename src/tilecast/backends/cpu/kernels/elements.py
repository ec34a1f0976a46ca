"""The element walker for LLVM: any value of a fused region at any index, in vectors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.kernels.frame import SCALAR, Frame, Lanes
from tilecast.backends.cpu.lang import maths
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.backends.cpu.targets import Target
from tilecast.backends.elements import ElementWalker, Piece
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64, I64, DType, working_type
from tilecast.ir.graph import Graph, Node, Pointwise, Value
from tilecast.ir.ops.checks import checks_in
from tilecast.ir.ops.reductions import identity
from tilecast.ir.ops.views import reshape_index, with_axis
from tilecast.ir.sizes import Shape, Size, at_most, evaluate, exact_quotient, flatten, product

_CHAINS = 4
_LONGEST_UNROLLED = 7  # the side of a pooling or depthwise window
_LONGEST_FLOAT32_SUM = 8192  # longer ones are carried in float64, lest rounding pile up


class Kernel(Frame, ElementWalker[Vec, Lanes]):
    """A frame that can compute the values of its region."""

    def __init__(self, target: Target, body: Graph) -> None:
        super().__init__(target, body)
        self.body = body
        last = body.outputs[-1]
        self.quantiser = last.op if isinstance(last.op, Quantiser) else None
        # What `finish` computes: the result, or else what is quantised.
        self.root = last.operands[0] if self.quantiser else last
        is_only_quantised = self.quantiser and body.outputs[0] is last
        self._stored = None if is_only_quantised else self.results[body.outputs[0]]
        self.pinned = {}
        self._computed: dict[tuple[Value, Shape], Vec] = {}

    def element(self, value: Value, index: Shape, lanes: Lanes) -> Vec:
        """`value` at `index`: a scalar if that is the same in all lanes."""
        with self._scope(inherit=False):
            return self._element(value, index, lanes)

    def finish(self, shape: Shape, index: Shape, lanes: Lanes, staged: Ptr | None = None) -> None:
        """Compute and store the kernel's result where `index` lies in `shape`.

        If it is to be quantised, it also goes to its column of the row at `staged`.
        """
        value = self.element(self.root, reshape_index(index, shape, self.root.shape), lanes)
        value, position = value.spread(lanes.count), flatten(index, shape)
        assert lanes.count == 1 or lanes.stride(position) == 1
        if self._stored:
            (self._stored + self.size(position)).store(value, lanes.mask)
        if self.quantiser:
            assert staged is not None
            (staged + self.size(index[-1])).store(value)

    @contextmanager
    def _scope(self, inherit: bool = True) -> Iterator[None]:
        """What is computed inside a loop or a branch cannot be reused after it."""
        outer = self._computed
        self._computed = dict(outer) if inherit else {}
        yield
        self._computed = outer

    def _compute_once(self, value: Value, index: Shape, lanes: Lanes) -> Vec:
        if (value, index) not in self._computed:
            own_lanes = lanes if lanes.vary(*index) else SCALAR
            self._computed[value, index] = self._compute(value, index, own_lanes)
        return self._computed[value, index]

    def _compute(self, value: Value, index: Shape, lanes: Lanes) -> Vec:
        if isinstance(value.op, ops.Reduce):
            return self._reduce(value.op, value.operands[0], index, lanes)
        return super()._compute(value, index, lanes)

    def _load(self, value: Value, position: Size, lanes: Lanes) -> Vec:
        buffer, stride = self.operands[value], lanes.stride(position)
        if stride == 0:
            return buffer[self.size(position)]
        if stride == 1:
            return (buffer + self.size(position)).load(lanes.count, lanes.mask)
        return buffer.gather(self.size(position, lanes), lanes.mask)

    def _as_data(self, size: Size, lanes: Lanes) -> Vec:
        return self.size(size, lanes)

    def _concat(self, dtype: DType, pieces: Iterator[Piece], lanes: Lanes) -> Vec:
        result = self.variable(self.constant(0, dtype).spread(lanes.count))
        for piece in pieces:
            offset = self.size(piece.offset, lanes)
            inside = (offset >= 0) & (offset < self.size(piece.length))
            active = lanes.narrowed(inside)
            needed = active.mask.any() if active.mask and inside.lanes > 1 else inside
            with self.when(needed), self._scope():
                element = self._element(piece.value, piece.index, active)
                result.value = select(inside, element, result.value)
        return result.value

    def _clamped(self, row: Vec, extent: Size, lanes: Lanes) -> tuple[Size, Lanes]:
        index = self.name_index(row.minimum(self.size(extent - 1)).maximum(0), extent)
        if row.lanes > 1:
            lanes = replace(lanes, scattered=lanes.scattered | index.symbols)
        return index, lanes

    def _apply(self, op: Pointwise, operands: list[Vec]) -> Vec:
        match op:
            case ops.Elementwise() | ops.Activation():
                return maths.apply(op.function, *operands)
            case ops.Cast():
                return maths.cast(operands[0], op.dtype)
            case ops.Bitcast():
                return maths.bitcast(operands[0], op.source, op.dtype)
        return select(*operands)

    def _reduce(self, op: ops.Reduce, x: Value, index: Shape, lanes: Lanes) -> Vec:
        """Each lane reduces for itself. With no lanes yet, they take the last reduced axis."""
        dtype = working_type(x.dtype)
        is_short = at_most(product(x.shape[axis] for axis in op.over), _LONGEST_FLOAT32_SUM)
        carried = F64 if (op.function, dtype) == ("add", F32) and not is_short else dtype
        neutral = identity(op.function, carried)
        axes = [axis for axis in op.over if x.shape[axis] != 1]
        swept = axes.pop() if axes and lanes.count == 1 else None
        is_window = lanes.count > 1 and axes and at_most(x.shape[axes[-1]], _LONGEST_UNROLLED)
        unrolled = axes.pop() if is_window and isinstance(x.shape[axes[-1]], int) else None
        width = lanes.count if swept is None else self._reducing_width(op, x, swept)
        total = self.variable(self.constant(neutral, carried).spread(width))

        def include(at: Shape, active: Lanes) -> None:
            with self._scope():
                term = active.fill(self._element(x, at, active).to(carried), neutral)
            total.value = Vec.combine(op.function, total.value, term)

        with ExitStack() as loops:
            for axis in axes:
                counter = loops.enter_context(self.loop(0, self.size(x.shape[axis])))
                index = with_axis(index, axis, self.name_index(counter, x.shape[axis]))
            if unrolled is not None:
                for step in range(evaluate(x.shape[unrolled], {})):
                    include(with_axis(index, unrolled, step), lanes)
            elif swept is None:
                include(index, lanes)
            else:
                for column, active in self.sweep(x.shape[swept], count=width):
                    include(with_axis(index, swept, column), active)
        return (total.value if swept is None else total.value.fold(op.function)).to(dtype)

    def _reducing_width(self, op: ops.Reduce, x: Value, axis: int) -> int:
        """An extreme of stored floats waits only for its own chain, so it gets several."""
        wide = _CHAINS * self.target.lanes
        is_extreme = op.function in ("minimum", "maximum") and x.dtype == F32
        fits = x in self.operands and exact_quotient(x.shape[axis], wide) is not None
        return wide if is_extreme and fits else self.target.lanes

    def _check(self, node: Node, x: Vec, lanes: Lanes) -> None:
        if isinstance(op := node.op, ops.CheckIndex):
            wrong = (x < self.size(op.low)) | (x >= self.size(op.extent))
        else:
            wrong = x.equals(0)
        if lanes.mask:
            wrong &= lanes.mask
        with self.when(wrong.any(), likely=False):
            is_first = (self.table + abi.STATUS).compare_and_swap(abi.RUNNING, abi.CHECK_FAILED)
            with self.when(is_first):
                offenders = select(wrong, x.to(I64), identity("maximum", I64))
                self.table[abi.FAILED_VALUE] = offenders.fold("maximum")
                self.table[abi.FAILED_CHECK] = checks_in(self.body).index(node)
