"""Names a Hugging Face checkpoint, and finds its files."""

import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tilecast.errors import ModelError, OptionError
from tilecast.runtime.file_types import GGUF, type_of

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_NOT_OF_PLACE = "trust_remote_code", "gguf_file"


def names_gguf(name: str) -> bool:
    """By its suffix, or by its first bytes: Ollama's files have no suffix."""
    is_named_so = name.endswith(".gguf") and not os.path.isdir(name)
    return is_named_so or type_of(Path(name)) is GGUF


@dataclass(frozen=True)
class Checkpoint:
    """A name on the hub, a folder or a GGUF file. The other fields are as in transformers."""

    name: str
    revision: str | None = None
    token: str | bool | None = field(default=None, repr=False)
    subfolder: str = ""
    cache_dir: str | os.PathLike[str] | None = None
    local_files_only: bool = False
    trust_remote_code: bool = False
    gguf_file: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.trust_remote_code, bool):  # None would ask on the terminal
            problem = f"trust_remote_code is {self.trust_remote_code!r}"
            raise OptionError(problem, fix="use True or False")

    @staticmethod
    def taken_from(name: str | os.PathLike[str], options: dict[str, Any]) -> "Checkpoint":
        """Removes its own keywords from `options`."""
        return Checkpoint(
            str(name), **{key: options.pop(key) for key in KEYWORDS if key in options}
        )

    @property
    def where(self) -> dict[str, Any]:
        """Keywords that make transformers find its files."""
        return {key: getattr(self, key) for key in KEYWORDS if key not in _NOT_OF_PLACE}

    @property
    def is_gguf(self) -> bool:
        return bool(self.gguf_file) or names_gguf(self.name)

    def gguf_path(self) -> str:
        path = self._found(self.gguf_file) if self.gguf_file else Path(self.name)
        if path is None or not path.is_file():
            missing = f"it has no {self.gguf_file}" if self.gguf_file else "there is no such file"
            raise ModelError(f"cannot load {self.name!r}: {missing}")
        return os.path.abspath(path)

    def file(self, name: str) -> Path | None:
        """Downloaded if need be. None if there is no such file: a GGUF file stands alone."""
        return None if self.is_gguf else self._found(name)

    def _found(self, name: str) -> Path | None:
        if os.path.isdir(self.name):
            return path if (path := Path(self.name, self.subfolder, name)).is_file() else None
        from huggingface_hub import hf_hub_download  # slow to import, and a warm start needs none
        from huggingface_hub.errors import EntryNotFoundError

        try:
            return Path(hf_hub_download(self.name, name, **self.where))
        except EntryNotFoundError:  # or the hub is out of reach, and its cache has none
            return None

    def json(self, name: str) -> Any:
        """The contents of a file, or None if there is none."""
        if (path := self.file(name)) is None:
            return None
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            fix = "a file is damaged, so copy or download it again"
            raise ModelError(f"{name} of {self.name!r} is not JSON ({error})", fix=fix) from None


KEYWORDS = tuple(entry.name for entry in fields(Checkpoint) if entry.name != "name")
