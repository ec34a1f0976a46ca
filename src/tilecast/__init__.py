"""An inference compiler and runtime in pure Python."""

from importlib import import_module
from typing import TYPE_CHECKING

from tilecast.errors import (
    Error,
    FileError,
    InputError,
    MismatchWarning,
    ModelError,
    OptionError,
    ResourceError,
    ShapeError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from tilecast import compat, nn, onnx, ops
    from tilecast.checking.comparison import compare
    from tilecast.checking.verification import verify
    from tilecast.compiler import compile, load
    from tilecast.eager.tensor import Tensor, tensor
    from tilecast.eager.trace import Trace, trace
    from tilecast.frontends.builder.graph import Graph
    from tilecast.frontends.builder.operation import fuse
    from tilecast.hub.accelerating import accelerate, forbid_compiles
    from tilecast.hub.opening import pipeline
    from tilecast.hub.pretrained import from_pretrained
    from tilecast.runtime.mesh import Mesh
    from tilecast.runtime.program import Program
    from tilecast.serving.engine import Engine

__version__ = "0.1.0"

# docs/reference.md promises these names for good. Every other submodule is private.
__all__ = [
    "Engine",
    "Error",
    "FileError",
    "Graph",
    "InputError",
    "Mesh",
    "MismatchWarning",
    "ModelError",
    "OptionError",
    "Program",
    "ResourceError",
    "ShapeError",
    "Tensor",
    "Trace",
    "UnsupportedError",
    "accelerate",
    "compare",
    "compat",
    "compile",
    "forbid_compiles",
    "from_pretrained",
    "fuse",
    "load",
    "nn",
    "onnx",
    "ops",
    "pipeline",
    "tensor",
    "trace",
    "verify",
]

# A name is imported when it is first used, so that a start pays only for what it runs.
_HOMES = {
    "Engine": "serving.engine",
    "Graph": "frontends.builder.graph",
    "Mesh": "runtime.mesh",
    "Program": "runtime.program",
    "Tensor": "eager.tensor",
    "Trace": "eager.trace",
    "accelerate": "hub.accelerating",
    "compare": "checking.comparison",
    "compile": "compiler",
    "forbid_compiles": "hub.accelerating",
    "from_pretrained": "hub.pretrained",
    "fuse": "frontends.builder.operation",
    "load": "compiler",
    "pipeline": "hub.opening",
    "tensor": "eager.tensor",
    "trace": "eager.trace",
    "verify": "checking.verification",
}

if not TYPE_CHECKING:  # or any misspelt name would pass

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tilecast' has no attribute {name!r}")
        home = import_module(f"tilecast.{_HOMES.get(name, name)}")
        return globals().setdefault(name, getattr(home, name) if name in _HOMES else home)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
