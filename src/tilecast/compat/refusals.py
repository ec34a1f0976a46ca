"""How a translator says that it cannot do something, or that something had no effect."""

import dis
import inspect
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import cache
from types import FrameType
from typing import Any, NoReturn

from tilecast.errors import (
    Error,
    InputError,
    ModelError,
    OptionError,
    ResourceError,
    ShapeError,
    UnsupportedError,
)

LOG = logging.getLogger("tilecast.compat")
_FIX = "docs/compat.md lists what is"
_MISTAKES = ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError


class Misuse(InputError, RuntimeError):
    """What the vendor refuses too, and as a RuntimeError, which a program may expect."""


class BadArguments(Misuse, TypeError):
    """A TypeError too, as from the vendor's bindings."""


class UnsupportedOption(UnsupportedError, RuntimeError):
    """A RuntimeError too, as when one of the vendor's chips lacks something."""


class UnsupportedName(UnsupportedError, AttributeError):
    """An AttributeError too, so that `hasattr` and `getattr` with a default work."""


class UnsupportedImport(UnsupportedError, ImportError):
    """For `from ... import`, which would replace an AttributeError with Python's own error."""


class UnsupportedModule(UnsupportedError, ModuleNotFoundError):
    """An ImportError too, so that an optional import works."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the module {name} is not supported", fix=_FIX)
        self.name = name


def refuse(what: str, fix: str = _FIX) -> NoReturn:
    raise UnsupportedOption(f"{what} is not supported", fix=fix)


def refuse_options(at: str, /, **options: object) -> None:
    """Refuse each of these options that was given, which is to say that is not None or False."""
    given = [name for name, value in options.items() if value is not None and value is not False]
    if given:
        refuse(f"{at} with {' and '.join(given)}")


def refusing(owner: str) -> Callable[..., NoReturn]:
    """The `__getattr__` of a module or a class, given the vendor's name for it."""

    def __getattr__(*arguments: object) -> NoReturn:
        raise unsupported_name(owner, str(arguments[-1]), sys._getframe(1))

    return __getattr__


def unsupported_name(owner: str, name: str, caller: FrameType) -> UnsupportedError:
    error = UnsupportedImport if _is_importing(caller, owner, name) else UnsupportedName
    return error(f"{owner}.{name} is not supported", fix=_FIX)


def _is_importing(caller: FrameType, owner: str, name: str) -> bool:
    """Python finds a submodule that is still being imported only after an AttributeError."""
    is_from_import = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
    return is_from_import and f"tilecast.compat.{owner}.{name}" not in sys.modules


def bound(
    at: object, signature: inspect.Signature, /, *args: Any, **kwargs: Any
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        names = ", ".join(
            name for name in signature.parameters if name != "self" and name[0] != "_"
        )
        raise BadArguments(str(error), at=at, fix=f"it takes {names}") from None


@contextmanager
def reported(at: str, *other_mistakes: type[Exception]) -> Iterator[None]:
    """A caller's mistake comes out as a `Misuse`, under the name of the vendor's function."""
    mistakes = _MISTAKES + other_mistakes
    try:
        yield
    except (InputError, ModelError, OptionError, ShapeError) as error:
        raise Misuse(error.problem, at=at, fix=error.fix) from None
    except Error:
        raise
    except MemoryError as error:
        raise ResourceError(f"there is not enough memory: {error}", at=at) from None
    except mistakes as error:
        problem = f"an argument is of the wrong kind or out of range: {error}"
        raise BadArguments(problem, at=at) from error


def log_ignored(at: str, hints: Mapping[str, object]) -> None:
    """One line for all the hints, if there are any."""
    if hints:
        _log(at, _listed(hints))


def log_ignored_once(at: str, hints: Mapping[str, object]) -> None:
    """For a call that may be made in a loop."""
    if hints:
        _log_once(at, _listed(hints))


def _log(at: str, listed: str) -> None:
    LOG.warning("%s: no effect in tilecast: %s", at, listed)


_log_once = cache(_log)


def _listed(hints: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name}={value.name if isinstance(value, Enum) else value}"
        for name, value in hints.items()
    )
