"""Layers that hold their own parameters, which start as PyTorch's do."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilecast.compat.pybuda.module import PyBudaModule
from tilecast.compat.pybuda.op.images import (
    AvgPool2d,
    Conv2d,
    Conv2dTranspose,
    MaxPool1d,
    MaxPool2d,
    Padding,
    Setting,
)
from tilecast.compat.pybuda.op.layers import Batchnorm, Layernorm, LogSoftmax, Matmul, Softmax
from tilecast.compat.pybuda.op.tm import share
from tilecast.compat.pybuda.tensor import Parameter, Tensor
from tilecast.compat.refusals import refuse_options, refusing
from tilecast.compat.signatures import type_checked

__all__ = [
    "AvgPool2dModule",
    "Batchnorm",
    "Conv2dModule",
    "ConvTranspose2dModule",
    "Layernorm",
    "Linear",
    "LogSoftmax",
    "MaxPool1dModule",
    "MaxPool2dModule",
    "Softmax",
]
__getattr__ = refusing("pybuda.op.nn")


class _Weighted(PyBudaModule):
    def __init__(self, name: str, shape: Sequence[int], biases: int | None) -> None:
        super().__init__(name)
        bound = max(math.prod(shape[1:]), 1) ** -0.5
        self.weights = _uniform(shape, bound)
        self.bias = None if biases is None else _uniform([biases], bound)


class Linear(_Weighted):
    @type_checked
    def __init__(self, name: str, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(name, (in_features, out_features), out_features if bias else None)
        self.in_features, self.out_features = in_features, out_features

    def forward(self, activations: Tensor) -> Tensor:
        return Matmul(self.name, activations, self.weights, self.bias)


class Conv2dModule(_Weighted):
    @type_checked
    def __init__(
        self,
        name: str,
        in_channels: int,
        out_channels: int,
        kernel_size: Setting,
        stride: Setting = 1,
        padding: Padding = "same",
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        t_stream_workaround: bool = False,
    ) -> None:
        refuse_options("pybuda.op.nn.Conv2dModule", t_stream_workaround=t_stream_workaround)
        shape = out_channels, share(in_channels, groups), *_pair(kernel_size)
        super().__init__(name, shape, out_channels if bias else None)
        self._settings = stride, padding, dilation, groups

    def forward(self, activations: Tensor) -> Tensor:
        return Conv2d(self.name, activations, self.weights, self.bias, *self._settings)


class ConvTranspose2dModule(_Weighted):
    @type_checked
    def __init__(
        self,
        name: str,
        in_channels: int,
        out_channels: int,
        kernel_size: Setting,
        stride: Setting = 1,
        padding: Padding = "same",
        output_padding: int = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: int = 1,
        padding_mode: str = "zeros",
    ) -> None:
        refuse_options(
            "pybuda.op.nn.ConvTranspose2dModule",
            output_padding=output_padding != 0,
            padding_mode=padding_mode != "zeros",
        )
        shape = in_channels, share(out_channels, groups), *_pair(kernel_size)
        super().__init__(name, shape, out_channels if bias else None)
        self._settings = stride, padding, dilation, groups

    def forward(self, activations: Tensor) -> Tensor:
        operands = activations, self.weights, self.bias
        return Conv2dTranspose(self.name, *operands, *self._settings)


class _Pool(PyBudaModule):
    """It takes the settings of its op."""

    _op: Callable[..., Tensor]

    def __init__(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(name)
        self._args, self.kwargs = args, kwargs

    def forward(self, activations: Tensor) -> Tensor:
        return self._op(self.name, activations, *self._args, **self.kwargs)


class AvgPool2dModule(_Pool):
    _op = staticmethod(AvgPool2d)


class MaxPool1dModule(_Pool):
    _op = staticmethod(MaxPool1d)


class MaxPool2dModule(_Pool):
    _op = staticmethod(MaxPool2d)


def _uniform(shape: Sequence[int], bound: float) -> Parameter:
    parameter = Parameter(*shape)
    parameter.set_value(torch.empty(*shape).uniform_(-bound, bound))
    return parameter


def _pair(size: Setting) -> Sequence[int]:
    return (size, size) if isinstance(size, int) else size
