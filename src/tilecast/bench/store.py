"""Downloaded and exported models, which are kept in the cache."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors.numpy import save_file

from tilecast.bench.case import ModuleFile
from tilecast.errors import FileError, ModelError, first_line
from tilecast.extras import require_extra
from tilecast.ir.dtypes import U8, Array
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.files import replacing
from tilecast.runtime.memory import format_bytes

_PATIENCE = 30  # seconds of silence from a server
_CHUNK = 1 << 20


def download(url: str, show: Callable[[str], None]) -> Path:
    require_extra("bench", "requests")
    import requests

    def fetch(draft: Path) -> None:
        try:
            with requests.get(url, stream=True, timeout=_PATIENCE) as reply, draft.open("wb") as to:
                if not reply.ok:
                    problem = f"the download failed: {reply.status_code} {reply.reason}"
                    raise FileError(problem, at=url)
                for chunk in reply.iter_content(_CHUNK):
                    to.write(chunk)
                    show(f"downloading, {format_bytes(to.tell())}")
        except requests.RequestException as error:
            cause: BaseException = error
            while cause.__context__:  # the innermost is the plainest
                cause = cause.__context__
            raise FileError(f"the download failed: {first_line(cause)}", at=url) from None

    return _stored(_key(url), ".mlir" if url.endswith(".mlir") else ".mlirbc", fetch)


def export(apply: Callable[..., Any], params: Any, inputs: Iterable[Array]) -> ModuleFile:
    """`apply(params, *inputs)`, with the weights in a file that all batch sizes share.

    Both files are named by their contents, so neither can be stale.
    """
    import jax

    types = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs]
    leaves = jax.tree.leaves(params)
    exported = jax.export.export(jax.jit(apply))(params, *types)
    kept = exported.module_kept_var_idx
    if missing := set(range(len(leaves), len(leaves) + len(types))) - set(kept):
        raise ModelError(f"the model does not use its input {min(missing) - len(leaves) + 1}")
    weights = {
        f"arg{position}": np.asarray(leaves[index], exported.in_avals[index].dtype)
        for position, index in enumerate(kept)
        if index < len(leaves)
    }

    def write_weights(draft: Path) -> None:
        save_file({name: np.asarray(it, order="C") for name, it in weights.items()}, draft)

    code = exported.mlir_module_serialized
    path = _stored(_key(code), ".mlirbc", lambda draft: draft.write_bytes(code))
    return ModuleFile(path, weights=_stored(digest(weights), ".safetensors", write_weights))


def digest(arrays: dict[str, Array], *parts: object) -> str:
    """Reads each array in the order of its memory, which copies nothing."""
    contents = [
        (name, it.dtype, it.shape, it.strides, xxhash.xxh3_128_digest(it.ravel("K").view(U8).data))
        for name, it in arrays.items()
    ]
    return _key(contents, parts)


def digest_of_model(module: Any) -> str:
    """Of a transformers model's class, config and weights."""
    state = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    return digest(state, type(module), module.config.to_json_string())


def kept_folder(folder: Path, write: Callable[[Path], object]) -> Path:
    """Unless an earlier run left it, `write` fills it. It appears whole, or not at all."""
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            write(Path(draft))
            with suppress(OSError):  # another job was first
                Path(draft).rename(folder)
    return folder


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _stored(key: str, suffix: str, write: Callable[[Path], object]) -> Path:
    path = CacheEntry.named("models", key + suffix).path
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                write(draft)
        os.utime(path)  # the least recently used go first
    except OSError as error:
        fix = "set TILECAST_CACHE to a folder with room"
        raise FileError(f"cannot keep the model: {error.strerror}", at=path, fix=fix) from None
    return path
