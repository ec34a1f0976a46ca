"""The calls to cuBLAS and cuDNN, through torch. Each writes into memory that it is given."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from tilecast.backends.cuda.device import Device, Work
from tilecast.backends.cuda.ops import CublasProduct, CudnnConvolution
from tilecast.ir.graph import Graph
from tilecast.runtime.concurrency import Mutex

_switching = Mutex()  # a call on one GPU must not turn TF32 back on under a call on another


def library_call(device: Device, body: Graph, tensors: Sequence[torch.Tensor]) -> Work:
    """`tensors` are contiguous: one for each input of the step, and last its result."""
    (result,), out = body.outputs, tensors[-1]
    op, operands = result.op, [tensors[body.inputs.index(operand)] for operand in result.operands]
    if isinstance(op, CudnnConvolution):
        if any(tensor.numel() == 0 for tensor in tensors):
            return out.zero_
        channels_first = (it.movedim(-1, 1) for it in (*operands, out))
        return partial(device.convolve, op.convolution, *channels_first)
    assert isinstance(op, CublasProduct)
    a, b, *bias = operands
    b = b.mT if op.transposed else b
    if b.dim() > 2:
        return partial(torch.bmm, a.flatten(0, -3), b.flatten(0, -3), out=out.flatten(0, -3))
    a, out = a.flatten(0, -2), out.flatten(0, -2)
    if op.activation:
        use_gelu = op.activation == "gelu"
        return partial(torch._addmm_activation, *bias, a, b, use_gelu=use_gelu, out=out)
    return partial(torch.addmm if bias else torch.mm, *bias, a, b, out=out)


@contextmanager
def float32_sums() -> Iterator[None]:
    """Torch takes these switches for the whole process, so they are changed only while we queue."""
    matmul = torch.backends.cuda.matmul
    with _switching.held, ExitStack() as restore:

        def turn_off(name: str, off: object, before: object) -> None:
            restore.callback(setattr, matmul, name, before)
            setattr(matmul, name, off)

        if matmul.fp32_precision == "tf32":
            # It reads alike if it only follows the switch for all of CUDA, as it then must again.
            is_inherited = torch.backends.cudnn.fp32_precision == "tf32"
            turn_off("fp32_precision", "ieee", "none" if is_inherited else "tf32")
        if matmul.allow_fp16_accumulation:
            turn_off("allow_fp16_accumulation", False, True)
        for kind in ("fp16", "bf16"):
            if getattr(matmul, name := f"allow_{kind}_reduced_precision_reduction"):
                turn_off(name, False, True)
        yield
