"""What every number format has. No code outside a format's own file knows its layout."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.formats.register_tile import RegisterTile
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.dtypes import F32, I32, Array, DType
from tilecast.ir.graph import Value
from tilecast.passes.static import is_static


@dataclass(frozen=True)
class Format(ABC):
    """How a product stores its right operand, reads its left one, and multiplies the two.

    A step along the depth is one element of a left row: a float, or a word that is quantised.
    """

    name: ClassVar[str]  # `explain()` calls a product NAME_matmul
    precision: ClassVar[str]  # the option that permits it
    tolerance: ClassVar[float]  # a bound on the relative error of one product of normal variates
    dtype: ClassVar[DType]  # of a panel's elements
    sum_dtype: ClassVar[DType] = F32  # of the product
    quantiser: ClassVar[Quantiser | None] = None  # of the left operand, if not read as float32
    # The format whose panels its microkernel makes in registers. Many rows share one such copy.
    widened: ClassVar["Format | None"] = None

    @abstractmethod
    def prepack(self, matrix: Value, width: int) -> Value:
        """The recipe from [..., depth, columns] in float32 to [..., panel, panel row, width]."""

    @abstractmethod
    def multiply(self, tile: RegisterTile) -> None:
        """Emit the body of the microkernel."""

    def dequantise(self, panels: Array) -> Array:
        """The floats that panels stand for, as [..., panel, depth, width]. Padding may remain."""
        return panels

    def representable(self, matrix: Array) -> Array:
        """A matrix near the given one that `prepack` takes. It may be deeper, by zeros."""
        return matrix

    def panel_row(self, step: Vec) -> Vec:
        """The row of a panel at which a step begins. It need be exact only at a block's start."""
        return step

    def pays_for(self, a: Value, b: Value) -> bool:
        """Whether a @ b gains by this format. Only weights are prepacked outside the call."""
        return is_static(b)

    @property
    def row_dtype(self) -> DType:
        """The type of the left operand's elements, and of the sums in registers."""
        return I32 if self.quantiser else F32

    @property
    def block_steps(self) -> int:
        """The depth can be cut only at multiples of this."""
        return self.quantiser.block_words if self.quantiser else 1

    @property
    def arithmetic(self) -> str:
        """The precision whose ceiling bounds its speed."""
        return self.quantiser.precision if self.quantiser else "float32"
