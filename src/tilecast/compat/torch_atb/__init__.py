"""Ascend Transformer Boost's Python interface, on `tc.Graph` and `tc.ops`."""

from tilecast.compat.refusals import log_ignored_once, refusing
from tilecast.compat.torch_atb.attention import (
    PagedAttentionParam,
    ReshapeAndCacheParam,
    SelfAttentionParam,
)
from tilecast.compat.torch_atb.builders import Builder, GraphBuilder, Node
from tilecast.compat.torch_atb.collectives import (
    AllGatherParam,
    AllReduceParam,
    AllToAllParam,
    BroadcastParam,
    ReduceScatterParam,
)
from tilecast.compat.torch_atb.elementwise import (
    ActivationParam,
    ActivationType,
    ElewiseParam,
    FillParam,
)
from tilecast.compat.torch_atb.layers import (
    CumsumParam,
    DynamicNTKParam,
    LinearParam,
    RopeParam,
    SoftmaxParam,
)
from tilecast.compat.torch_atb.linear_parallel import LinearParallelParam
from tilecast.compat.torch_atb.movement import (
    AsStridedParam,
    ConcatParam,
    GatherParam,
    SliceParam,
    SplitParam,
    TransposeParam,
)
from tilecast.compat.torch_atb.norms import LayerNormParam, RmsNormParam
from tilecast.compat.torch_atb.operation import Operation, Prof
from tilecast.compat.torch_atb.param import (
    AclDataType,
    CommMode,
    DynamicQuantType,
    InputLayout,
    QuantType,
)
from tilecast.compat.torch_atb.sampling import GatingParam, MultinomialParam, TopkToppSamplingParam
from tilecast.compat.torch_atb.sparse_attention import FaUpdateParam, RazorFusionAttentionParam
from tilecast.compat.torch_atb.untranslated import (
    LinearSparseParam,
    ReduceScatterVParam,
    RelayAttentionParam,
)

__all__ = [
    "AclDataType",
    "ActivationParam",
    "ActivationType",
    "AllGatherParam",
    "AllReduceParam",
    "AllToAllParam",
    "AsStridedParam",
    "BroadcastParam",
    "Builder",
    "CommMode",
    "ConcatParam",
    "CumsumParam",
    "DynamicNTKParam",
    "DynamicQuantType",
    "ElewiseParam",
    "FaUpdateParam",
    "FillParam",
    "GatherParam",
    "GatingParam",
    "GraphBuilder",
    "InputLayout",
    "LayerNormParam",
    "LinearParallelParam",
    "LinearParam",
    "LinearSparseParam",
    "MultinomialParam",
    "Node",
    "Operation",
    "PagedAttentionParam",
    "Prof",
    "QuantType",
    "RazorFusionAttentionParam",
    "ReduceScatterParam",
    "ReduceScatterVParam",
    "RelayAttentionParam",
    "ReshapeAndCacheParam",
    "RmsNormParam",
    "RopeParam",
    "SelfAttentionParam",
    "SliceParam",
    "SoftmaxParam",
    "SplitParam",
    "TopkToppSamplingParam",
    "TransposeParam",
    "set_buffer_size",
]
__getattr__ = refusing("torch_atb")

for _kind in (AclDataType, ActivationType, CommMode, DynamicQuantType, InputLayout, QuantType):
    globals().update(_kind.__members__)


def set_buffer_size(size: int) -> None:
    log_ignored_once("torch_atb", {"set_buffer_size": size})
