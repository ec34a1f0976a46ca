"""Why transformers could not load something, as an error whose advice fits the cause."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilecast.errors import Error, FileError, ModelError, ResourceError, first_line
from tilecast.hub.checkpoint import CONFIG, REACH_THE_HUB, Checkpoint, names_gguf
from tilecast.runtime.file_types import LFS_POINTER, type_of

_WEIGHT_SUFFIXES = ".safetensors", ".bin"
_A_CHECKPOINT = "give a Hugging Face model's name, or a folder that `save_pretrained` wrote"
_BY_SUFFIX = {
    ".tcast": "open a saved program with tc.load",
    ".mlir": "compile StableHLO with tc.compile",
    ".mlirbc": "compile StableHLO with tc.compile",
    ".onnx": "ONNX is not read here, so give that file to `tc.compile`",
    ".gguf": "give the path of the GGUF file, or name it with gguf_file=",
}
# By the name of an error's class, or a phrase of its message. The first that matches counts.
_BY_SIGN = {
    "GatedRepoError": "accept its terms on the hub, and log in with `hf auth login`",
    "RepositoryNotFoundError": "check the name, and log in with `hf auth login` if it is private",
    "HFValidationError": _A_CHECKPOINT,
    "OfflineModeIsEnabled": "it is not in the local cache, so unset HF_HUB_OFFLINE",
    "LocalEntryNotFoundError": REACH_THE_HUB,
    "trust_remote_code": "if you trust its code, give trust_remote_code=True",
    "does not recognize this architecture": "upgrade transformers",
    "Unrecognized configuration class": "name a class that this kind of model has, with head=",
    "ImportError": "install the package that it needs",
    "PermissionError": "check the permissions of its files",
    "No space left": "free some disk space, or move HF_HOME",
    "JSONDecodeError": "a file is damaged, so copy or download it again",
    "SafetensorError": "a file is damaged, so copy or download it again",
    "UnpicklingError": "a file is damaged, so copy or download it again",
    "ignore_mismatched_sizes": "use the config.json that was saved with these weights",
    "image processor": "save an image processor beside the model",
}


def load_failure(name: str, error: Exception, needs_torch: bool) -> Error:
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        return ResourceError(f"cannot load {name!r}: out of memory", fix="use a smaller model")
    if names_gguf(name) and not isinstance(error, ImportError | OSError):
        detail = f"{type(error).__name__}: {first_line(error)}"
        problem = f"cannot load {name!r}: the GGUF file's parts do not fit together ({detail})"
        return FileError(problem, fix="download or convert it again")
    problem, fix = _fault_in_files(name, needs_torch) or (first_line(error), _advice_for(error))
    fix = fix or "check that it is a whole checkpoint, which transformers can load"
    return ModelError(f"cannot load {name!r}: {problem}", fix=fix)


def _fault_in_files(name: str, needs_torch: bool) -> tuple[str, str] | None:
    """What is wrong and how to fix it, where the files say more than transformers' error does."""
    if names_gguf(name):
        return None
    if os.path.isfile(name):
        return "it is a file", _BY_SUFFIX.get(Path(name).suffix, "give the model's folder")
    is_folder = os.path.isdir(name)
    if not is_folder and (name.startswith(("/", ".", "~")) or name.count("/") > 1):
        return "there is no such folder", _A_CHECKPOINT

    config = _config_of(name)
    if config and config.get("quantization_config"):
        return "it is quantised", "use GPTQ, AWQ or compressed-tensors of integers, in safetensors"
    if not is_folder or not os.access(name, os.R_OK | os.X_OK):
        return None
    files = sorted(Path(name).iterdir())
    if pointers := [it for it in files if type_of(it) is LFS_POINTER]:
        return f"{pointers[0].name} is {LFS_POINTER.name}", LFS_POINTER.fix
    other = next((_BY_SUFFIX[it.suffix] for it in files if it.suffix in _BY_SUFFIX), _A_CHECKPOINT)
    if not Path(name, "config.json").exists():
        return "the folder has no config.json", other
    has_weights = any(it.suffix in _WEIGHT_SUFFIXES for it in files)
    if needs_torch and config is not None and not has_weights:
        return "the folder has no weights for PyTorch", other
    return None


def _config_of(name: str) -> dict[str, Any] | None:
    """As the failed load found it. None if it cannot be had, for whatever reason."""
    with suppress(Exception):
        return dict(Checkpoint(name, local_files_only=True).json(CONFIG))
    return None


def _advice_for(error: BaseException) -> str | None:
    signs = [
        sign
        for cause in _causes(error)
        for sign in (str(cause), *(it.__name__ for it in type(cause).__mro__))
    ]
    fits = (fix for sign, fix in _BY_SIGN.items() if any(sign in it for it in signs))
    return next(fits, None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
