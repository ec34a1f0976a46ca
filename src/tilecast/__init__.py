"""An inference compiler and runtime in pure Python."""

from tilecast.checking.comparison import compare
from tilecast.checking.verification import verify
from tilecast.compiler import compile, load
from tilecast.errors import (
    Error,
    FileError,
    InputError,
    ModelError,
    OptionError,
    ResourceError,
    ShapeError,
    UnsupportedError,
)
from tilecast.hub.pretrained import from_pretrained
from tilecast.runtime.program import Program

__version__ = "0.1.0"
__all__ = [
    "Error",
    "FileError",
    "InputError",
    "ModelError",
    "OptionError",
    "Program",
    "ResourceError",
    "ShapeError",
    "UnsupportedError",
    "compare",
    "compile",
    "from_pretrained",
    "load",
    "verify",
]
