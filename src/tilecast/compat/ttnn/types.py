"""Element types, layouts and shapes."""

import math
import operator
import sys
from collections.abc import Callable, Iterable
from enum import Enum, EnumType
from typing import Any, Self

from tilecast.compat.refusals import Misuse, refuse_options, refusing

__all__ = ["DEVICE_STORAGE_TYPE", "ROW_MAJOR_LAYOUT", "TILE_LAYOUT", "TILE_SIZE", "DataType"]
__all__ += ["Layout", "MeshCoordinate", "MeshShape", "Shape", "StorageType", "bfloat4_b"]
__all__ += ["bfloat8_b", "bfloat16", "float32", "int8", "int32", "uint8", "uint16", "uint32"]

TILE_SIZE = 32
PACKAGE = "tilecast.compat.ttnn"  # where pickle finds the classes that are made from tables


def reexporting(owner: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module in which ttnn defines names that it exports, as we may not."""

    def __getattr__(name: str) -> Any:
        exported = vars(sys.modules[PACKAGE])
        return exported[name] if name in exported.get("__all__", ()) else refusing(owner)(name)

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


class Layout(Choice):
    ROW_MAJOR = "row_major"
    TILE = "tile"


class StorageType(Choice):
    HOST = "host"
    DEVICE = "device"


float32, bfloat16, bfloat8_b, bfloat4_b, uint32, int32, uint16, uint8, int8 = DataType
ROW_MAJOR_LAYOUT, TILE_LAYOUT = Layout
DEVICE_STORAGE_TYPE = StorageType.DEVICE
BLOCK_TYPES = (bfloat8_b, bfloat4_b)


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


def in_whole_tiles(shape: tuple[int, ...]) -> Shape:
    last = (1, 1, *shape)[-2:]
    return Shape((*shape[:-2], *(size + -size % TILE_SIZE for size in last)))
