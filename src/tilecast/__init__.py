"""An inference compiler and runtime in pure Python."""

from tilecast.compiler import compile
from tilecast.errors import (
    Error,
    InputError,
    ModelError,
    OptionError,
    ResourceError,
    ShapeError,
    UnsupportedError,
)
from tilecast.runtime.program import Program

__version__ = "0.1.0"
__all__ = [
    "Error",
    "InputError",
    "ModelError",
    "OptionError",
    "Program",
    "ResourceError",
    "ShapeError",
    "UnsupportedError",
    "compile",
]
