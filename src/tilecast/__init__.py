"""An inference compiler and runtime in pure Python."""

from tilecast import compat, nn, onnx, ops
from tilecast.checking.comparison import compare
from tilecast.checking.verification import verify
from tilecast.compiler import compile, load
from tilecast.eager.tensor import Tensor, tensor
from tilecast.eager.trace import Trace, trace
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
from tilecast.frontends.builder.graph import Graph
from tilecast.frontends.builder.operation import fuse
from tilecast.hub.opening import pipeline
from tilecast.hub.pretrained import from_pretrained
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.program import Program

__version__ = "0.1.0"

# docs/reference.md promises these names for good. Every other submodule is private.
__all__ = [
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
    "compare",
    "compat",
    "compile",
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
