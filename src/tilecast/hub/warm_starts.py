"""Keeps a checkpoint's module in the cache, so that the next start imports no torch.

The cache holds a `.tcast` file without the weights that lie in the checkpoint, and an index: where
those are, and the state of every file that the module was made from.
"""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilecast.errors import Error
from tilecast.hub.checkpoint import Checkpoint
from tilecast.ir.dtypes import BY_NAME
from tilecast.runtime.cache import CacheEntry, size_limit, trim
from tilecast.runtime.files import Extent, OpenFile, identity_of, reopened
from tilecast.runtime.module import Module
from tilecast.runtime.tcast.file import read_module, write_module
from tilecast.runtime.weights.codings import coding_from
from tilecast.runtime.weights.sources import Source

# Where huggingface_hub looks for a name.
_SETTINGS = "HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME"
_SNAPSHOTS = "snapshots"  # in the hub's cache, the folder of a repository's commits
_NEVER_READ = ".jsonl", ".log", ".md", ".tcast"


class WarmStart:
    def __init__(self, checkpoint: Checkpoint, *choices: object) -> None:
        """`choices` are all else that the module depends on."""
        is_local = os.path.exists(checkpoint.name)
        name = os.path.abspath(checkpoint.name) if is_local else checkpoint.name
        cache = checkpoint.cache_dir and os.path.abspath(checkpoint.cache_dir)
        place = name, checkpoint.revision, checkpoint.subfolder, cache, *map(os.getenv, _SETTINGS)
        choices += checkpoint.trust_remote_code, checkpoint.gguf_file
        self._checkpoint, self._index = checkpoint, CacheEntry.of("graphs", place, choices)

    def module(self) -> Module | None:
        """None unless it was kept, and no file has changed since."""
        if (data := self._index.read()) is None:
            return None
        index = json.loads(bytes(data))
        if index["assumes_absence"] and not self._checkpoint.is_offline:  # the hub may now say
            return None
        with suppress(Error, OSError):
            files, folders = reopened(index["files"]), [*map(Path, index["folders"])]
            if files is not None and _state_of(folders) == index["state"]:
                return read_module(
                    self._file(index["state"]), True, _linked(index["weights"], files)
                )
        return None

    def keep(self, module: Module, folders: Sequence[Path], began: int) -> None:
        """The module was made from files in those folders, from the time `began` in nanoseconds."""
        # Files in the hub's cache never change, but they may have just been downloaded.
        own = _files_in([folder for folder in folders if _SNAPSHOTS not in folder.parts])
        if any(path.stat().st_ctime_ns >= began for path in own):
            return
        state = _state_of(folders)
        names = module.weights.sources.names()
        outside = {
            it: it.place for it in names if it.is_in_checkpoint and isinstance(it.place, Extent)
        }
        paths = {place.file: os.path.abspath(place.file.name) for place in outside.values()}
        index = {
            "folders": [*map(str, folders)],
            "state": state,
            "assumes_absence": bool(self._checkpoint.assumed_absent),
            "files": {path: identity_of(file.opened) for file, path in paths.items()},
            "weights": [
                [
                    names[source],
                    source.dtype.name,
                    paths[it.file],
                    it.start,
                    it.dtype.name,
                    it.shape,
                    source.coding and source.coding.described(),
                ]
                for source, it in outside.items()
            ],
        }
        if self._index.write(json.dumps(index).encode()):
            with suppress(Error, OSError):
                (file := self._file(state)).parent.mkdir(mode=0o700, exist_ok=True)
                write_module(module, next(iter(module.functions)), file, outside)
                trim(size_limit())

    def _file(self, state: list[Any]) -> Path:
        return CacheEntry.of("models", self._index.key, state).path.with_suffix(".tcast")


def _state_of(folders: Sequence[Path]) -> list[Any]:
    """What tells that a file came, went or changed, or that a branch of the hub's cache moved."""
    state: list[Any] = [[str(path), *identity_of(path.stat())] for path in _files_in(folders)]
    for snapshots in sorted(
        {it for folder in folders for it in folder.parents if it.name == _SNAPSHOTS}
    ):
        branches = filter(Path.is_file, sorted(snapshots.with_name("refs").rglob("*")))
        state += ([str(branch), branch.read_text()] for branch in branches)
    return state


def _files_in(folders: Sequence[Path]) -> list[Path]:
    paths = (path for it in folders for path in (sorted(it.iterdir()) if it.is_dir() else [it]))
    return [
        it for it in paths if it.is_file() and it.suffix not in _NEVER_READ and it.name[0] != "."
    ]


def _linked(weights: list[Any], files: dict[str, OpenFile]) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for names, read_as, path, start, stored, shape, coded in weights:
        size = math.prod(shape) * BY_NAME[stored].itemsize
        extent = Extent(files[path], start, size, BY_NAME[stored], tuple(shape))
        widened_to = None if read_as == stored else BY_NAME[read_as]
        source = Source(extent, None, widened_to, True, coded and coding_from(coded))
        sources |= dict.fromkeys(names, source)
    return sources
