"""Tenstorrent's `ttnn`, on tilecast's eager tensors."""

# ruff: noqa: F403
from types import ModuleType, SimpleNamespace

from tilecast.compat.refusals import refusing
from tilecast.compat.ttnn import device, experimental, model_preprocessing, transformer  # noqa: F401
from tilecast.compat.ttnn.binary import *
from tilecast.compat.ttnn.caches import *
from tilecast.compat.ttnn.collectives import *
from tilecast.compat.ttnn.creation import *
from tilecast.compat.ttnn.device import *
from tilecast.compat.ttnn.distributed import *
from tilecast.compat.ttnn.files import *
from tilecast.compat.ttnn.layers import *
from tilecast.compat.ttnn.memory import *
from tilecast.compat.ttnn.movement import *
from tilecast.compat.ttnn.reductions import *
from tilecast.compat.ttnn.storage import *
from tilecast.compat.ttnn.tensor import *
from tilecast.compat.ttnn.traces import *
from tilecast.compat.ttnn.transfers import *
from tilecast.compat.ttnn.tuning import *
from tilecast.compat.ttnn.types import *
from tilecast.compat.ttnn.unary import *

__all__ = [
    name
    for name, it in [*globals().items()]
    if name[0] != "_" and it not in (ModuleType, SimpleNamespace, refusing)
    if not isinstance(it, ModuleType)
]
__getattr__ = refusing("ttnn")

# Models test for a mesh with `isinstance(it, ttnn._ttnn.multi_device.MeshDevice)`.
_ttnn = SimpleNamespace(multi_device=device)
