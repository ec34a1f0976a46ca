"""Ascend Transformer Boost's Python interface, on `tc.Graph` and `tc.ops`."""

from tilecast.compat.refusals import log_ignored_once, refusing
from tilecast.compat.torch_atb.attention import (
    PagedAttentionParam,
    ReshapeAndCacheParam,
    SelfAttentionParam,
)
from tilecast.compat.torch_atb.builders import Builder, GraphBuilder, Node
from tilecast.compat.torch_atb.elementwise import ActivationParam, ActivationType, ElewiseParam
from tilecast.compat.torch_atb.layers import LinearParam, RopeParam, SoftmaxParam
from tilecast.compat.torch_atb.movement import (
    ConcatParam,
    GatherParam,
    SliceParam,
    SplitParam,
    TransposeParam,
)
from tilecast.compat.torch_atb.norms import LayerNormParam, RmsNormParam
from tilecast.compat.torch_atb.operation import Operation, Prof
from tilecast.compat.torch_atb.param import AclDataType, DynamicQuantType, InputLayout, QuantType

__all__ = [
    "AclDataType",
    "ActivationParam",
    "ActivationType",
    "Builder",
    "ConcatParam",
    "DynamicQuantType",
    "ElewiseParam",
    "GatherParam",
    "GraphBuilder",
    "InputLayout",
    "LayerNormParam",
    "LinearParam",
    "Node",
    "Operation",
    "PagedAttentionParam",
    "Prof",
    "QuantType",
    "ReshapeAndCacheParam",
    "RmsNormParam",
    "RopeParam",
    "SelfAttentionParam",
    "SliceParam",
    "SoftmaxParam",
    "SplitParam",
    "TransposeParam",
    "set_buffer_size",
]
__getattr__ = refusing("torch_atb")

for _kind in (AclDataType, ActivationType, DynamicQuantType, InputLayout, QuantType):
    globals().update(_kind.__members__)


def set_buffer_size(size: int) -> None:
    log_ignored_once("torch_atb", {"set_buffer_size": size})
