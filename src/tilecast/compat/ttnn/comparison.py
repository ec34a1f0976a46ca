"""`ttnn.comparison`: what tests measure their results with. Either side may be of ttnn or torch."""

from typing import Any

import torch

from tilecast.compat.refusals import refusing
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.transfers import from_torch

__all__ = ["comp_pcc", "comp_ulp", "ulp"]
__getattr__ = refusing("ttnn.comparison")


def _in_torch(x: Any) -> Any:
    return x.to_torch() if isinstance(x, Tensor) else torch.as_tensor(x).detach()


@function
def comp_pcc(
    golden: Any, calculated: Any, pcc: float = 0.99, rtol: float = 1e-5, atol: float = 1e-4
) -> tuple[bool, float]:
    """Whether Pearson's correlation reaches `pcc`, and that. What is not finite counts as 0.

    A constant side has none: then it is 1 if the sides are close, and otherwise 0.
    """
    sides = _in_torch(golden), _in_torch(calculated)
    require(sides[0].numel() == sides[1].numel(), "the tensors differ in their count of elements")
    pair = torch.stack([x.to(sides[0].dtype).flatten().double() for x in sides])
    are_nan, pair = pair.isnan().all(1), pair.nan_to_num(0, 0, 0)
    if are_nan.any():
        correlation = float(are_nan.all())
    elif torch.equal(pair[0], pair[1]):
        correlation = 1.0
    elif (pair.amin(1) == pair.amax(1)).any():
        halves = (x.dtype for x in sides if x.dtype in (torch.bfloat16, torch.float16))
        rtol = max([rtol, *(4 * torch.finfo(dtype).eps for dtype in halves)])
        correlation = float(torch.allclose(pair[0], pair[1], rtol, atol))
    else:
        correlation = float(torch.corrcoef(pair)[0, 1])
    return correlation >= pcc, correlation


def pearson_correlation_coefficient(expected: Any, actual: Any) -> float:
    return comp_pcc(expected, actual)[1]


@function
def ulp(x: Any) -> Any:
    """The gap from each size up to the next, or for the largest down to the one before."""
    size = _in_torch(x).abs()
    gap = size.nextafter(size.new_tensor(torch.inf)) - size
    gap = torch.where(gap.isinf(), size - size.nextafter(size.new_zeros(())), gap)
    return from_torch(gap) if isinstance(x, Tensor) else gap


@function
def comp_ulp(
    golden: Any, calculated: Any, ulp_threshold: float, allow_nonfinite: bool = False
) -> tuple[bool, str]:
    """Whether all errors are within so many gaps of the calculated type, and a message."""
    golden, calculated = torch.broadcast_tensors(_in_torch(golden), _in_torch(calculated))
    is_finite = golden.isfinite() & calculated.isfinite()
    others = golden[~is_finite].double(), calculated[~is_finite].double()
    if not (is_finite.all() or (allow_nonfinite and torch.allclose(*others, equal_nan=True))):
        return False, "there are infinities or NaNs that do not match, or are not allowed"
    golden, calculated = golden[is_finite], calculated[is_finite]
    errors = (calculated.double() - golden.double()).abs() / ulp(golden.to(calculated.dtype))
    worst = float(errors.max()) if errors.numel() else 0.0
    return worst <= ulp_threshold, f"Max ULP Delta: {worst}"
