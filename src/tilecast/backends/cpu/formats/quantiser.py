"""What every activation quantiser has: it turns rows of float32 into blocks of small integers."""

from dataclasses import dataclass
from typing import ClassVar

from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.axes import AxisMap, aligned_axes
from tilecast.ir.dtypes import I32, Array
from tilecast.ir.graph import Op, TensorType
from tilecast.ir.sizes import evaluate


@dataclass(frozen=True)
class Quantiser(Op):
    """An op that gives rows of 32-bit words: for each block its float32 scale, then its integers.

    A second operand holds factors to multiply the rows by first, filled to a multiple of `grain`.
    A subclass defines `reference`, `dequantise` and `emit_block`.
    """

    block: ClassVar[int]  # values that share a scale
    per_word: ClassVar[int]  # values in a word
    grain: ClassVar[int]  # a row is filled with zeros to a multiple of this
    precision: ClassVar[str]  # of the arithmetic on such rows, as a profile names its ceiling

    @property
    def name(self) -> str:
        return "quantise"

    @property
    def block_words(self) -> int:
        return 1 + self.block // self.per_word

    def padded(self, depth: int) -> int:
        return -(-depth // self.grain) * self.grain

    def words(self, depth: int) -> int:
        """The length of a quantised row."""
        return self.padded(depth) // self.per_word + -(-depth // self.block)

    def infer(self, *operands: TensorType) -> TensorType:
        *rows, depth = operands[0].shape
        return TensorType(I32, (*rows, self.words(evaluate(depth, {}))))

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([it.shape for it in operands], result.shape, [result.rank - 1])

    def dequantise(self, rows: Array) -> Array:
        """The values that quantised rows stand for, their padding included."""
        raise NotImplementedError

    def emit_block(
        self, k: Code, values: Ptr, factors: Ptr | None, count: Vec, stored: Ptr
    ) -> None:
        """Quantise `count` values, at most a block. Zeros follow them, to a multiple of `grain`."""
        raise NotImplementedError
