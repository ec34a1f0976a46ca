"""Runs programs that were written for PyBuda, ttnn or torch_atb, with no vendor hardware."""

from tilecast.compat.aliases import require_no_other_vendor, supply_vendors
from tilecast.compiler import check_device
from tilecast.extras import require_extra
from tilecast.runtime.options import Options

__all__ = ["install"]


def install(*, device: str = "cpu", skip_padding: bool = False) -> None:
    """Supply `pybuda`, `ttnn`, `torch_atb`, `torch_npu`, `acl`, `torch.npu` and `Tensor.npu()`.

    The options are those of `tc.compile`, and hold for whatever is compiled from now on.
    """
    options = Options(device=str(device), skip_padding=skip_padding)
    require_extra("torch", "torch")
    check_device(options)
    require_no_other_vendor()
    supply_vendors(options)
