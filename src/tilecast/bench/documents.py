"""Reads and writes the benchmark's text files, with errors that name the cause and the place."""

import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tilecast.errors import FileError
from tilecast.extras import require_extra
from tilecast.runtime.files import replacing

T = TypeVar("T")

_MOST_BYTES = 32 << 20
_COMPLAINTS = {"missing": "this is missing", "unexpected_keyword_argument": "this key is unknown"}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise FileError(f"the file is larger than {_MOST_BYTES >> 20} MB", at=path)
        return data.decode("utf-8-sig")
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", at=path) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"line {line} is not UTF-8", at=path, fix="save it as UTF-8") from None


def read_json(path: Path) -> dict[str, Any]:
    return _read(path, "JSON", json.loads)


def read_toml(path: Path) -> dict[str, Any]:
    return _read(path, "TOML", tomllib.loads)


def checked(kind: type[T], document: dict[str, Any], newest_format: int, path: Path) -> T:
    """The document as a dataclass, with a `format` that this release knows."""
    require_extra("bench", "pydantic")
    import pydantic

    number = document.get("format")
    if isinstance(number, int) and number > newest_format:
        problem = f"the file has format {number}, and this release reads up to {newest_format}"
        raise FileError(problem, at=path, fix="upgrade tilecast")
    try:
        return pydantic.TypeAdapter(kind).validate_python(document)
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda it: it["type"] != "unexpected_keyword_argument")
        keys = (f" {key + 1}" if isinstance(key, int) else f", {key}" for key in first["loc"])
        problem = _COMPLAINTS.get(first["type"], first["msg"].replace("Input", "this", 1))
        raise FileError(problem, at=f"{path}{''.join(keys)}") from None


def write_text(path: Path, text: str) -> None:
    try:
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise FileError(f"cannot write the file: {reason}", at=path) from None


def _read(path: Path, language: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        document = parse(read_text(path))
    except (ValueError, RecursionError) as error:
        raise FileError(f"this is not valid {language}: {error}", at=path) from None
    if not isinstance(document, dict):
        raise FileError(f"the file holds no {language} object", at=path)
    return document
