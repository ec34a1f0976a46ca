"""Names a Hugging Face checkpoint, and finds its files."""

import json
import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tilecast.errors import ModelError, OptionError
from tilecast.runtime.file_types import GGUF, type_of

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
MODULES = "modules.json"  # of sentence-transformers
REACH_THE_HUB = "check the name, the network and HF_HUB_OFFLINE, or give a folder"
_NOT_OF_PLACE = "trust_remote_code", "gguf_file"
_SET = "1", "ON", "TRUE", "YES"  # as huggingface_hub reads a variable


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
    # Settings taken to be absent though the hub could not be asked. Copies share the set.
    assumed_absent: set[str] = field(default_factory=set, repr=False, compare=False)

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

    @property
    def is_offline(self) -> bool:
        """By the user's choice."""
        setting = os.getenv("HF_HUB_OFFLINE") or os.getenv("TRANSFORMERS_OFFLINE", "")
        return self.local_files_only or setting.upper() in _SET

    def gguf_path(self) -> str:
        path = self._found(self.gguf_file) if self.gguf_file else Path(self.name)
        if path is None or not path.is_file():
            missing = f"it has no {self.gguf_file}" if self.gguf_file else "there is no such file"
            raise ModelError(f"cannot load {self.name!r}: {missing}")
        return os.path.abspath(path)

    def file(self, name: str) -> Path | None:
        """Downloaded if need be. None if it cannot be had: a GGUF file stands alone."""
        with suppress(_OutOfReach):
            return None if self.is_gguf else self._found(name)
        return None

    def json(self, name: str) -> Any:
        """A file's contents, or None if there is none. Defaults never stand in for a known one."""
        try:
            path = None if self.is_gguf else self._found(name)
        except _OutOfReach:
            if (is_on_hub := self._is_on_hub(name)) is None:
                self.assumed_absent.add(name)
            elif is_on_hub:
                raise
            return None
        try:
            return path and json.loads(path.read_bytes())
        except ValueError as error:
            raise self.damage(name, f"is not JSON ({error})") from None

    def damage(self, name: str, fault: str) -> ModelError:
        fix = "a file is damaged, so copy or download it again"
        return ModelError(f"{name} of {self.name!r} {fault}", fix=fix)

    def _found(self, name: str) -> Path | None:
        if os.path.isdir(self.name):
            return path if (path := Path(self.name, self.subfolder, name)).is_file() else None
        from huggingface_hub import hf_hub_download  # slow to import, and a warm start needs none
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        try:
            return Path(hf_hub_download(self.name, name, **self.where))
        except LocalEntryNotFoundError as error:
            problem = (
                f"cannot load {self.name!r}: {name} is not cached, and the hub is out of reach"
            )
            raise _OutOfReach(problem, fix=REACH_THE_HUB) from error
        except EntryNotFoundError:
            return None

    def _is_on_hub(self, name: str) -> bool | None:
        """Of a file that is not cached, by what earlier downloads noted. None if they did not."""
        import huggingface_hub as hub

        path = posixpath.join(self.subfolder, name)
        place: dict[str, Any] = {"revision": self.revision, "cache_dir": self.cache_dir}
        if hub.try_to_load_from_cache(self.name, path, **place) is not None:  # a mark of absence
            return False
        if hasattr(hub, "get_cached_repo_tree"):  # older releases keep no list of files
            with suppress(hub.errors.CachedRepoTreeNotFoundError):
                return any(it.path == path for it in hub.get_cached_repo_tree(self.name, **place))
        return None


class _OutOfReach(ModelError):
    """A file is not in the hub's cache, and the hub cannot say whether there is one."""


KEYWORDS = tuple(it.name for it in fields(Checkpoint) if it.name not in ("name", "assumed_absent"))
