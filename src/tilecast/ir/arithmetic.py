"""Python's operators, for graph values, patterns and kernel vectors alike."""

from typing import Any, Self


class Arithmetic:
    """Spells elementwise functions as operators. `==` stays identity: use `equals`."""

    __slots__ = ()

    @classmethod
    def combine(cls, function: str, *operands: Any) -> Any:
        """Apply the elementwise function of that name. Some operands may be plain numbers."""
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        return self.combine("add", self, other)

    def __radd__(self, other: Any) -> Self:
        return self.combine("add", other, self)

    def __sub__(self, other: Any) -> Self:
        return self.combine("subtract", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self.combine("subtract", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.combine("multiply", self, other)

    def __rmul__(self, other: Any) -> Self:
        return self.combine("multiply", other, self)

    def __truediv__(self, other: Any) -> Self:
        return self.combine("divide", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.combine("divide", other, self)

    def __and__(self, other: Any) -> Self:
        return self.combine("and", self, other)

    def __or__(self, other: Any) -> Self:
        return self.combine("or", self, other)

    def __xor__(self, other: Any) -> Self:
        return self.combine("xor", self, other)

    def __lshift__(self, other: Any) -> Self:
        return self.combine("shift_left", self, other)

    def __rshift__(self, other: Any) -> Self:
        return self.combine("shift_right", self, other)

    def __lt__(self, other: Any) -> Self:
        return self.combine("less", self, other)

    def __le__(self, other: Any) -> Self:
        return self.combine("less_equal", self, other)

    def __gt__(self, other: Any) -> Self:
        return self.combine("less", other, self)

    def __ge__(self, other: Any) -> Self:
        return self.combine("less_equal", other, self)

    def __neg__(self) -> Self:
        return self.combine("negate", self)

    def __invert__(self) -> Self:
        return self.combine("not", self)

    def __abs__(self) -> Self:
        return self.combine("abs", self)

    def equals(self, other: Any) -> Self:
        return self.combine("equal", self, other)

    def differs(self, other: Any) -> Self:
        return self.combine("not_equal", self, other)

    def minimum(self, other: Any) -> Self:
        return self.combine("minimum", self, other)

    def maximum(self, other: Any) -> Self:
        return self.combine("maximum", self, other)
