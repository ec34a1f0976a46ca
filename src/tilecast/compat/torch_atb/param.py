"""What the parameter classes share: checked fields, and their translation into `tc.ops`."""

from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from enum import Enum, IntEnum
from numbers import Integral
from typing import Any, NoReturn, TypeAlias

from tilecast.compat.refusals import Misuse, UnsupportedName, refuse
from tilecast.compat.signatures import fits_a_float

Operand: TypeAlias = Any  # of a fused function: it has a `shape` and a `dtype`, and ops take it


def choices(name: str, members: str, prefix: str = "", start: int = 0, **others: int) -> Any:
    """An enumeration whose members equal their numbers, which run in order but for `others`."""
    numbers = {member: at for at, member in enumerate(members.split(), start)} | others
    return IntEnum(name, {prefix + member: number for member, number in numbers.items()})


AclDataType = choices(
    "AclDataType",
    "DT_UNDEFINED FLOAT FLOAT16 INT8 INT32 UINT8 INT16 UINT16 UINT32 INT64 UINT64 DOUBLE BOOL",
    "ACL_",
    start=-1,
    BF16=27,
)
QuantType = choices("QuantType", "UNQUANT INT4 INT8 INT16 FLOAT8 FLOAT16", "QUANT_")
DynamicQuantType = choices("DynamicQuantType", "UNDEFINED SYMMETRIC ASYMMETRIC", "DYNAMIC_QUANT_")
InputLayout = choices("InputLayout", "BSND BNSD", "TYPE_")
CommMode = choices("CommMode", "UNDEFINED MULTI_PROCESS MULTI_THREAD", "COMM_", start=-1)

_SPELT_AS = {"dt_undefined": None, "float": "float32", "double": "float64", "bf16": "bfloat16"}


def dtype_of(kind: Enum) -> str | None:
    name = kind.name.removeprefix("ACL_").lower()
    return _SPELT_AS.get(name, name)


@dataclass(frozen=True)
class Translation:
    """`function` takes so many operands, and gives one result or a tuple of them."""

    function: Callable[..., Any]
    inputs: int = 1
    outputs: int = 1
    nodes: int = 1
    written: Collection[int] = ()  # the inputs that it changes in place

    def __call__(self, *operands: Operand) -> tuple[Operand, ...]:
        results = self.function(*operands)
        return results if isinstance(results, tuple) else (results,)


class Fields:
    """Its annotated attributes are its fields, in order. Each keeps the type of its default."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        defaults = self._defaults()
        if len(args) > len(defaults):
            raise Misuse(f"there are only {len(defaults)} fields", at=self._title)
        for name, value in (defaults | dict(zip(defaults, args, strict=False)) | kwargs).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        defaults = self._defaults()
        if name not in defaults:
            problem = f"{self._title}.{name} is not supported"
            raise UnsupportedName(problem, fix=f"its fields are {', '.join(defaults)}")
        default = defaults[name]
        if default is None:  # a handle, of any type
            converted = value
        elif (converted := _like(default, value, self._item_of(name))) is None:
            fix = f"give one like its default, {default!r}"
            raise Misuse(f"{name} cannot be {value!r}", at=self._title, fix=fix)
        vars(self)[name] = converted

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{self._title}({', '.join(map(self._shown, vars(self)))})"

    def _require_defaults(self, *names: str) -> None:
        """For fields that would change the values, and that have no translation."""
        for name in names:
            if getattr(self, name) != getattr(type(self), name):
                self._refuse(name)

    def _refuse(self, name: str) -> NoReturn:
        refuse(f"{self._title} with {self._shown(name)}")

    def _require(self, condition: bool, name: str, fix: str) -> None:
        if not condition:
            raise Misuse(self._shown(name), at=self._title, fix=fix)

    def _shown(self, name: str) -> str:
        value = getattr(self, name)
        return f"{name}={value.name if isinstance(value, Enum) else value}"

    @property
    def _title(self) -> str:
        return type(self).__qualname__

    @classmethod
    def _item_of(cls, name: str) -> float:
        """An example of an item, should the field be a list."""
        return 0.0 if cls.__annotations__[name] == Sequence[float] else 0

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: getattr(cls, name) for name in cls.__annotations__}


class Param(Fields):
    """The fields of an operation."""

    def _translated(self) -> Translation:
        refuse(f"an operation of {self._title}")


def _like(default: Any, value: Any, item: float = 0) -> Any:
    """The value in the type of the default, or None. A default tuple stands for a list."""
    if isinstance(default, tuple):
        items = [_like(item, it) for it in value] if isinstance(value, tuple | list) else [None]
        return None if None in items else items
    if isinstance(default, int | float) and not isinstance(default, Enum):
        fits = fits_a_float(value) if isinstance(default, float) else isinstance(value, Integral)
        return type(default)(value) if fits else None
    return deepcopy(value) if type(value) is type(default) else None
