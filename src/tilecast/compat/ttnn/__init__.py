"""Tenstorrent's `ttnn`, on tilecast's eager tensors."""

# ruff: noqa: F403
from types import ModuleType

from tilecast.compat.refusals import refusing
from tilecast.compat.ttnn import (  # noqa: F401
    config_serialization,
    device,
    experimental,
    golden,
    model_preprocessing,
    submodules,
    transformer,
)
from tilecast.compat.ttnn.activations import *
from tilecast.compat.ttnn.binary import *
from tilecast.compat.ttnn.caches import *
from tilecast.compat.ttnn.collectives import *
from tilecast.compat.ttnn.comparison import pearson_correlation_coefficient  # noqa: F401
from tilecast.compat.ttnn.complex_numbers import *
from tilecast.compat.ttnn.config import *
from tilecast.compat.ttnn.conv_weights import *
from tilecast.compat.ttnn.convolution import *
from tilecast.compat.ttnn.cores import *
from tilecast.compat.ttnn.creation import *
from tilecast.compat.ttnn.device import *
from tilecast.compat.ttnn.distributed import *
from tilecast.compat.ttnn.experts import *
from tilecast.compat.ttnn.files import *
from tilecast.compat.ttnn.golden import *
from tilecast.compat.ttnn.group_norms import *
from tilecast.compat.ttnn.indexing import *
from tilecast.compat.ttnn.memory import *
from tilecast.compat.ttnn.moreh import *
from tilecast.compat.ttnn.movement import *
from tilecast.compat.ttnn.norms import *
from tilecast.compat.ttnn.pooling import *
from tilecast.compat.ttnn.products import *
from tilecast.compat.ttnn.quantisation import *
from tilecast.compat.ttnn.randomness import *
from tilecast.compat.ttnn.reductions import *
from tilecast.compat.ttnn.resampling import *
from tilecast.compat.ttnn.softmaxes import *
from tilecast.compat.ttnn.spread_norms import *
from tilecast.compat.ttnn.storage import *
from tilecast.compat.ttnn.system import *
from tilecast.compat.ttnn.tensor import *
from tilecast.compat.ttnn.traces import *
from tilecast.compat.ttnn.transfers import *
from tilecast.compat.ttnn.tuning import *
from tilecast.compat.ttnn.types import *
from tilecast.compat.ttnn.unary import *

__all__ = [
    name
    for name, value in [*globals().items()]
    if name[0] != "_" and value not in (ModuleType, refusing) and not isinstance(value, ModuleType)
]
__getattr__ = refusing("ttnn")

submodules.register()
golden.attach()
