"""`ttnn.model_preprocessing`: a torch model's parameters, as tensors for ttnn's ops."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tilecast.compat.refusals import refuse_options, refusing
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.device import MeshDevice
from tilecast.compat.ttnn.module_arguments import infer_ttnn_module_args
from tilecast.compat.ttnn.parameters import (
    Conv2dArgs,
    ConvTranspose2dArgs,
    GroupNormArgs,
    MaxPool2dArgs,
    ModuleArgs,
    ParameterDict,
    ParameterList,
    make_parameter_dict,
)
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.transfers import from_torch, to_device
from tilecast.compat.ttnn.types import DataType, Layout, bfloat16

__all__ = ["Conv2dArgs", "ConvTranspose2dArgs", "GroupNormArgs", "MaxPool2dArgs", "ModuleArgs"]
__all__ += ["ParameterDict", "ParameterList", "convert_torch_model_to_ttnn_model"]
__all__ += ["fold_batch_norm2d_into_conv2d", "infer_ttnn_module_args", "make_parameter_dict"]
__all__ += ["move_to_device", "preprocess_embedding_weight", "preprocess_layernorm_parameter"]
__all__ += ["preprocess_linear_bias", "preprocess_linear_weight", "preprocess_model_parameters"]
__all__ += ["preprocess_model"]
__getattr__ = refusing("ttnn.model_preprocessing")


@function
def preprocess_linear_weight(
    weight: Any, *, dtype: DataType, layout: Layout = Layout.TILE, weights_mesh_mapper: Any = None
) -> Tensor:
    return from_torch(weight.T, dtype, layout=layout, mesh_mapper=weights_mesh_mapper)


@function
def preprocess_linear_bias(
    bias: Any, *, dtype: DataType, layout: Layout = Layout.TILE, weights_mesh_mapper: Any = None
) -> Tensor:
    return from_torch(bias.reshape(1, -1), dtype, layout=layout, mesh_mapper=weights_mesh_mapper)


@function
def preprocess_layernorm_parameter(
    parameter: Any, *, dtype: DataType, layout: Layout = Layout.TILE
) -> Tensor:
    return preprocess_linear_bias(parameter, dtype=dtype, layout=layout)


@function
def preprocess_embedding_weight(weight: Any, *, dtype: DataType) -> Tensor:
    return from_torch(weight, dtype)


@function
def fold_batch_norm2d_into_conv2d(conv: Any, bn: Any) -> tuple[Any, Any]:
    """The weight and the bias, as torch tensors, of one convolution that does both."""
    require(bn.track_running_stats, "the batch norm has no running statistics to fold")
    gain = bn.weight * torch.rsqrt(bn.running_var + bn.eps)
    offset = -bn.running_mean if conv.bias is None else conv.bias - bn.running_mean
    return conv.weight * gain.reshape(-1, 1, 1, 1), offset * gain + bn.bias


_BY_LAYER = {
    nn.Linear: {"weight": preprocess_linear_weight, "bias": preprocess_linear_bias},
    nn.LayerNorm: dict.fromkeys(["weight", "bias"], preprocess_layernorm_parameter),
}


def preprocess_model_parameters(
    *,
    model_name: str | None = None,
    version: str | None = None,
    initialize_model: Callable[[], Any] | None = None,
    convert_to_ttnn: Callable[[Any, str], bool] | None = None,
    custom_preprocessor: Callable[..., Any] | None = None,
    device: MeshDevice | None = None,
    prefix: str | None = "",
) -> Any:
    """The name and the version are those of a cache on disk, which is not kept here."""
    require(initialize_model, "no model is cached", "pass `initialize_model`")
    assert initialize_model is not None
    parameters = convert_torch_model_to_ttnn_model(
        initialize_model().eval(),
        convert_to_ttnn=convert_to_ttnn or (lambda *_: True),
        custom_preprocessor=custom_preprocessor,
        name=prefix or "",
    )
    return parameters if device is None else move_to_device(parameters, device)


def preprocess_model(
    *, run_model: object = None, reader_patterns_cache: object = None, **options: Any
) -> Any:
    """`run_model` asks for layer objects that ttnn itself lacks, and is refused."""
    refuse_options("ttnn.model_preprocessing.preprocess_model", run_model=run_model)
    return preprocess_model_parameters(**options)


def convert_torch_model_to_ttnn_model(
    model: Any,
    *,
    convert_to_ttnn: Callable[[Any, str], bool],
    custom_preprocessor: Callable[..., Any] | None,
    name: str,
    ttnn_module_args: Any = None,
) -> Any:
    """What the custom preprocessor gives for a module stands for all of it, unless it is empty."""

    def converted(key: str | int, child: Any) -> Any:
        return convert_torch_model_to_ttnn_model(
            child,
            convert_to_ttnn=convert_to_ttnn,
            custom_preprocessor=custom_preprocessor,
            name=f"{name}.{key}" if name else str(key),
            ttnn_module_args=ttnn_module_args and ttnn_module_args.get(key),
        )

    if isinstance(model, nn.ModuleList):
        return ParameterList(converted(*pair) for pair in enumerate(model))
    if custom_preprocessor is not None:
        offered = {"ttnn_module_args": ttnn_module_args, "convert_to_ttnn": convert_to_ttnn}
        wanted = offered.keys() & inspect.signature(custom_preprocessor).parameters.keys()
        if custom := custom_preprocessor(model, name, **{key: offered[key] for key in wanted}):
            return make_parameter_dict(custom)
    parameters = _own_parameters(model, convert_to_ttnn(model, name))
    for child_name, child in model.named_children():
        key = int(child_name) if child_name.isdigit() else child_name
        if of_child := converted(key, child):
            parameters[key] = of_child
    return parameters


def _own_parameters(model: Any, to_ttnn: bool) -> ParameterDict:
    parameters = ParameterDict(model.named_parameters(recurse=False))
    if not to_ttnn:
        if isinstance(model, nn.Linear):
            parameters["weight"] = model.weight.T.contiguous()
        return parameters
    special = next((ways for kind, ways in _BY_LAYER.items() if isinstance(model, kind)), {})
    for name, tensor in parameters.items():
        dtype = bfloat16 if tensor.is_floating_point() else None
        parameters[name] = special.get(name, from_torch)(tensor, dtype=dtype)
    return parameters


def move_to_device(object: Any, device: MeshDevice) -> Any:
    """In place. Tensors in plain dicts and lists stay where they are."""
    if isinstance(object, Tensor):
        return to_device(object, device)
    if isinstance(object, ParameterDict | ParameterList):
        for key in list(object) if isinstance(object, dict) else range(len(object)):
            object[key] = move_to_device(object[key], device)
    return object
