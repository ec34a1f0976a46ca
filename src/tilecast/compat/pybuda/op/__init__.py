"""The ops that a `PyBudaModule` is written in, with PyBuda's names for their parameters."""

from tilecast.compat.pybuda.op import elementwise, images, layers, nn, quantize, reduce, tm
from tilecast.compat.pybuda.op.definition import OPS
from tilecast.compat.pybuda.op.nn import MaxPool2dModule
from tilecast.compat.refusals import refusing

_FAMILIES = elementwise, images, layers, quantize, reduce, tm  # importing one fills in OPS

__all__ = ["MaxPool2dModule", "nn"]
__all__ += sorted(OPS)
__getattr__ = refusing("pybuda.op")

globals().update(OPS)
