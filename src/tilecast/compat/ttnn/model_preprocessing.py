"""`ttnn.model_preprocessing`: a torch layer's parameters, as host tensors for ttnn's ops."""

from typing import Any

from tilecast.compat.refusals import refusing
from tilecast.compat.ttnn.calls import function
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.transfers import from_torch
from tilecast.compat.ttnn.types import DataType, Layout

__all__ = ["preprocess_embedding_weight", "preprocess_layernorm_parameter"]
__all__ += ["preprocess_linear_bias", "preprocess_linear_weight"]
__getattr__ = refusing("ttnn.model_preprocessing")


@function
def preprocess_linear_weight(
    weight: Any, *, dtype: DataType, layout: Layout = Layout.TILE
) -> Tensor:
    return from_torch(weight.T, dtype, layout=layout)


@function
def preprocess_linear_bias(bias: Any, *, dtype: DataType, layout: Layout = Layout.TILE) -> Tensor:
    return from_torch(bias.reshape(1, -1), dtype, layout=layout)


@function
def preprocess_layernorm_parameter(
    parameter: Any, *, dtype: DataType, layout: Layout = Layout.TILE
) -> Tensor:
    return preprocess_linear_bias(parameter, dtype=dtype, layout=layout)


@function
def preprocess_embedding_weight(weight: Any, *, dtype: DataType) -> Tensor:
    return from_torch(weight, dtype)
