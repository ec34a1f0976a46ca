"""Element types, layouts and shapes."""

import math
import operator
import sys
from collections.abc import Callable, Iterable
from enum import Enum, EnumType
from typing import Any, Self

from tilecast.compat.refusals import Misuse, refuse, refuse_options, refusing, unsupported_name
from tilecast.eager import layouts

__all__ = ["DEVICE_STORAGE_TYPE", "ROW_MAJOR_LAYOUT", "TILE_LAYOUT", "TILE_SIZE", "DataType"]
__all__ += ["Layout", "MeshCoordinate", "MeshShape", "Shape", "StorageType", "bfloat4_b"]
__all__ += ["bfloat8_b", "bfloat16", "float32", "int8", "int32", "uint8", "uint16", "uint32"]
__all__ += ["fp8_e4m3"]

TILE_SIZE = 32
PACKAGE = "tilecast.compat.ttnn"  # where pickle finds the classes that are made from tables


def reexporting(owner: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module in which ttnn defines names that it exports, as we may not."""

    def __getattr__(name: str) -> Any:
        exported = vars(sys.modules[PACKAGE])
        if name not in exported.get("__all__", ()):
            raise unsupported_name(owner, name, sys._getframe(1))
        return exported[name]

    return __getattr__


__getattr__ = reexporting("ttnn.types")


class _Refusing(EnumType):
    def __getattr__(cls, name: str) -> Any:
        members = vars(cls).get("_member_map_", {})
        return members[name] if name in members else refusing(f"ttnn.{cls.__name__}")(name)


class Choice(Enum, metaclass=_Refusing):
    """An enumeration that refuses, by name, the members that only ttnn has."""


def choice(name: str, members: str) -> Any:
    return _Refusing.__call__(Choice, name, members, module=PACKAGE)


class DataType(Choice):
    """The values are tilecast's names."""

    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    BFLOAT8_B = "bfloat8_b"
    BFLOAT4_B = "bfloat4_b"
    UINT32 = "uint32"
    INT32 = "int32"
    UINT16 = "uint16"
    UINT8 = "uint8"
    INT8 = "int8"
    FP8_E4M3 = "fp8_e4m3"  # tests list it among the types, but no tensor can have it


class Layout(Choice):
    ROW_MAJOR = "row_major"
    TILE = "tile"


class StorageType(Choice):
    HOST = "host"
    DEVICE = "device"


float32, bfloat16, bfloat8_b, bfloat4_b, uint32, int32, uint16, uint8, int8, fp8_e4m3 = DataType
ROW_MAJOR_LAYOUT, TILE_LAYOUT = Layout
DEVICE_STORAGE_TYPE = StorageType.DEVICE
BLOCK_TYPES = (bfloat8_b, bfloat4_b)


def require_dtype(dtype: Any) -> DataType:
    if not isinstance(dtype, DataType):
        raise Misuse(f"{dtype!r} is no ttnn.DataType")
    if dtype is fp8_e4m3:
        refuse("a tensor of ttnn.fp8_e4m3")
    return dtype


class Shape(tuple[int, ...]):
    """Equal to a list of its sizes, as well as to a tuple."""

    __getattr__ = refusing("ttnn.Shape")

    def __new__(cls, sizes: Iterable[int] = ()) -> Self:
        try:
            return super().__new__(cls, map(operator.index, sizes))
        except TypeError:
            raise Misuse(f"{sizes!r} is no shape", fix="give a list of whole numbers") from None

    @property
    def rank(self) -> int:
        return len(self)

    def to_rank(self, rank: int) -> "Shape":
        """With leading ones added or dropped."""
        extra = max(len(self) - rank, 0)
        if math.prod(self[:extra]) != 1:
            raise Misuse(f"{self} cannot have the rank {rank}")
        return Shape((*[1] * (rank - len(self)), *self[extra:]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | list) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self)})"


class MeshCoordinate(Shape):
    def __new__(cls, *sizes: Any, **options: object) -> Self:
        refuse_options(f"ttnn.{cls.__name__}", **options)
        is_listed = len(sizes) == 1 and isinstance(sizes[0], Iterable)
        return super().__new__(cls, sizes[0] if is_listed else sizes)

    def dims(self) -> int:
        return len(self)


class MeshShape(MeshCoordinate):
    def mesh_size(self) -> int:
        return math.prod(self)


def tiles_in(size: int) -> int:
    return -(-size // TILE_SIZE)


def in_whole_tiles(shape: tuple[int, ...]) -> Shape:
    return Shape(layouts.in_whole_tiles(shape))
