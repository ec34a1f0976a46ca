"""Ops in the forms that cuBLAS, cuDNN and the GPU's own kernels take."""

from dataclasses import dataclass

from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64, DType
from tilecast.ir.graph import Op, TensorType
from tilecast.ir.sizes import Size, product


@dataclass(frozen=True)
class LibraryOp(Op):
    """One call to a library: a step of its own, on stored operands of one type."""


@dataclass(frozen=True)
class CublasProduct(LibraryOp):
    """activation(a @ b + bias). Either b is one matrix, or it has a's batch axes and no bias."""

    transposed: bool  # b is [..., columns, depth]
    activation: str = ""  # "relu" or "gelu", which need a bias

    @property
    def name(self) -> str:
        return "_".join(filter(None, ("cublas_matmul", self.activation)))

    def infer(self, *operands: TensorType) -> TensorType:
        a, b, *_ = operands
        return TensorType(a.dtype, (*a.shape[:-1], b.shape[-2 if self.transposed else -1]))

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * operands[0].shape[-1]


@dataclass(frozen=True)
class CudnnConvolution(LibraryOp):
    """In two or three dimensions, with equal margins, and filters [outputs, *window, inputs]."""

    convolution: ops.Convolution

    def infer(self, *operands: TensorType) -> TensorType:
        x, filters = operands
        turned = TensorType(filters.dtype, filters.shape[1:] + filters.shape[:1])
        return self.convolution.infer(x, turned)

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * product(operands[1].shape[1:])


@dataclass(frozen=True)
class FusedProduct(Op):
    """a @ b', summed in float32, in a kernel that also does what follows."""

    def infer(self, *operands: TensorType) -> TensorType:
        a, b = operands
        return TensorType(F32, (*a.shape[:-1], b.shape[0]))

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * operands[0].shape[-1]


@dataclass(frozen=True)
class FlashAttention(Op):
    """`Attention` with a float32 result. Its two products take operands of type `rounding`."""

    attention: ops.Attention
    rounding: DType

    def infer(self, *operands: TensorType) -> TensorType:
        query, _, value, *_ = operands
        return TensorType(F32, (*query.shape[:3], value.shape[3]))

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        query, key, *_ = operands
        return (query.elements + result.elements) * key.shape[1]


@dataclass(frozen=True)
class MergeSort(ops.Sort):
    """A `Sort` along the last axis, in two whole halves that it merges from one to the other.

    The places are the first `count` of each line of the first half.
    """

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(I64, (2, *operands[0].shape))
