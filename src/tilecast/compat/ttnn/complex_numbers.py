"""Complex tensors, which are pairs of real ones. `abs` and `reciprocal` take them too."""

from dataclasses import dataclass
from functools import wraps
from typing import Any

from tilecast import ops
from tilecast.compat.ttnn import unary
from tilecast.compat.ttnn.calls import function, require, require_kind
from tilecast.compat.ttnn.operation import Op, Value, named
from tilecast.compat.ttnn.tensor import Tensor, require_tensor


@dataclass(frozen=True)
class ComplexTensor:
    real: Tensor
    imag: Tensor

    def deallocate(self) -> None:
        self.real.deallocate()
        self.imag.deallocate()


@function
def complex_tensor(real: Tensor, imag: Tensor) -> ComplexTensor:
    is_alike = require_tensor(real).shape == require_tensor(imag).shape
    require(is_alike, "the real and the imaginary part differ in shape")
    return ComplexTensor(real, imag)


def _reciprocal(real: Value, imag: Value) -> Value:
    size = ops.hypot(real, imag)
    return real / size / size, -imag / size / size


def _of_parts(name: str, formula: Op) -> Op:
    """A formula that gives a pair gives a complex tensor."""
    on_parts = named(name, formula)

    def definition(x: ComplexTensor, memory_config: Any = None) -> Any:
        require_kind(x, ComplexTensor)
        result = on_parts(x.real, x.imag, memory_config=memory_config)
        return ComplexTensor(*result) if isinstance(result, tuple) else result

    return function(definition, at=f"ttnn.{name}")


def _or_real(of_complex: Op, of_real: Op) -> Op:
    @wraps(of_real)
    def either(*args: Any, **kwargs: Any) -> Any:
        is_complex = isinstance(args[0] if args else kwargs.get("input_tensor"), ComplexTensor)
        return (of_complex if is_complex else of_real)(*args, **kwargs)

    return either


_FORMULAS: dict[str, Op] = {
    "real": lambda real, imag: real,
    "imag": lambda real, imag: imag,
    "is_real": lambda real, imag: ops.equal(imag, 0),
    "is_imag": lambda real, imag: ops.equal(real, 0),
    "angle": lambda real, imag: ops.atan2(imag, real),
    "abs": lambda real, imag: ops.hypot(real, imag),
    "conj": lambda real, imag: (real, -imag),
    "polar": lambda radius, angle: (radius * ops.cos(angle), radius * ops.sin(angle)),
    "reciprocal": _reciprocal,
}
_OPS = {name: _of_parts(name, formula) for name, formula in _FORMULAS.items()}
_OPS |= {name: _or_real(_OPS[name], unary.OPS[name]) for name in _OPS.keys() & unary.OPS.keys()}
__all__ = ["complex_tensor", *_OPS]
globals().update(_OPS)
