"""The whole file: safetensors that hold the source weights, with the module in the metadata."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import save_file

from tilecast.errors import (
    FileError,
    OptionError,
    ResourceError,
    UnsupportedError,
    first_line,
)
from tilecast.ir import ops
from tilecast.ir.dtypes import BF16, F16, F32, U8
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.files import PathLike, Safetensors, identity_of, open_safetensors, replacing
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.module import FORWARD, Function, Module
from tilecast.runtime.options import Options
from tilecast.runtime.tcast.functions import read_function, write_function
from tilecast.runtime.tcast.values import expect, list_of, typed
from tilecast.runtime.weights.codings import coding_from
from tilecast.runtime.weights.overlaps import SharedView
from tilecast.runtime.weights.sources import Source, SourceWeights, digest_of, digests_of
from tilecast.runtime.weights.store import WeightStore

FORMAT = 2
_GET_ANOTHER = "copy it again, or save it again"


def write_module(
    module: Module, entry: str, path: PathLike, outside: Collection[Source] = ()
) -> None:
    """`entry` names the function that loading gives. The reader must supply what is `outside`."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"the path is {type(path).__name__}", fix="give the name of a file")
    options, sources = module.options, module.weights.sources
    names = {source: own for source, own in sources.names().items() if source not in outside}
    description = {
        "functions": [{"name": name, **it} for name, it in module.written(entry, write_function)],
        "options": {
            "precision": [*options.precisions.items()],  # pairs, since their order settles ties
            "skip_padding": bool(options.skip_padding),
            "mask": options.mask,
            "winograd": bool(options.winograd),
        },
        "weights": [
            [names[source], source.place.dtype.name, source.place.shape, digest, *_coding(source)]
            for source, digest in digests_of(names).items()
        ],
        "overlaps": sources.overlaps,
        "pipeline": module.pipeline,
    }
    text = json.dumps(description, separators=(",", ":"), allow_nan=False)
    metadata = {"tilecast": str(FORMAT), "model": text, "sha256": _checksum(text)}
    tensors = {aliases[0]: source.stored() for source, aliases in names.items()}
    try:
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise FileError("this is not a file", at=path, fix="give the name of a file")
        with replacing(target) as draft:
            mode = (target if target.exists() else draft).stat().st_mode
            save_file(tensors, draft, metadata)
            with draft.open("r+b") as file:
                os.fsync(file.fileno())  # or a power cut could leave the name on a hollow file
            draft.chmod(mode)
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise FileError(f"cannot write the file: {reason}", at=path) from None


def _coding(source: Source) -> list[Any]:
    """How a weight follows from its stored tensor, unless it is that."""
    if source.coding:
        return source.coding.described()
    return ["widened"] if source.widened_to else []


def read_module(
    path: PathLike, is_mapped: bool, outside: Mapping[str, Source] | None = None
) -> Module:
    """Its first function is the entry. `is_mapped` is as for a `WeightStore`."""
    stored = open_safetensors(path, ".tcast")
    version, text = stored.metadata.get("tilecast"), stored.metadata.get("model", "")
    if version is None:
        raise FileError("this is not a .tcast file", at=path, fix="make one with `program.save`")
    if version not in ("1", str(FORMAT)):
        problem = f"the file has format {version[:20]}, and this version reads up to {FORMAT}"
        raise FileError(problem, at=path, fix="upgrade tilecast")
    if _checksum(text) != stored.metadata.get("sha256"):
        raise FileError("the model in the file is damaged", at=path, fix=_GET_ANOTHER)

    with blaming(path):
        description = json.loads(text)
        # Format 1 has one function, whose parts lie beside the weights.
        listed = [{**description, "name": FORWARD}] if version == "1" else description["functions"]
        functions = {
            typed(it["name"], str): read_function(it, (stored.metadata["sha256"], version, at))
            for at, it in enumerate(listed)
        }
        expect(0 < len(functions) == len(listed), "the functions lack names of their own")
        inside = _read_sources(description["weights"], stored)
        sources = _read_weights(description, {**(outside or {}), **inside}, functions.values())
        options = _read_options(description["options"])
    _check_data(SourceWeights(inside), stored)
    return Module(options, WeightStore(sources, is_mapped), functions, description.get("pipeline"))


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Whatever a description that is not as `write_module` left it may raise, as one error."""
    try:
        yield
    except (FileError, OptionError, ResourceError):
        raise
    except UnsupportedError as error:
        problem = f"{error.at}: {error.problem}" if error.at else error.problem
        raise UnsupportedError(problem, at=path, fix=error.fix) from None
    except Exception as error:
        problem = f"the file holds no valid model ({first_line(error)})"
        raise FileError(problem, at=path, fix=_GET_ANOTHER) from error


def _read_options(data: Any) -> Options:
    precisions = {typed(pattern, str): typed(it, str) for pattern, it in data["precision"]}
    precision = precisions["*"] if [*precisions] == ["*"] else precisions
    try:
        return Options(
            precision=precision,
            skip_padding=typed(data["skip_padding"], bool),
            mask=typed(data["mask"], str),
            winograd=typed(data.get("winograd", True), bool),  # older files do not say
        )
    except OptionError as error:
        raise UnsupportedError(error.problem, fix="upgrade tilecast") from None


def _read_sources(listed: Any, stored: Safetensors) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for names, dtype, shape, digest, *coding in listed:
        extent = stored.tensors.get(name := list_of(names, str)[0])
        fits = extent is not None and [extent.dtype.name, [*extent.shape]] == [dtype, shape]
        expect(fits, f"weight {name!r} is missing, or has another type")
        source = Source(stored.tensors[name], typed(digest, str), F32 if coding else None)
        if coding and (known := coding_from(coding)):
            source.coding, fits = known, (dtype, shape) == (U8.name, [*known.stored_shape])
        else:
            fits = not coding or (coding == ["widened"] and dtype in (F16.name, BF16.name))
        expect(fits, f"weight {name!r} is stored in an unknown way")
        sources |= dict.fromkeys(names, source)
    return sources


def _read_weights(
    description: Any, sources: Mapping[str, Source], functions: Iterable[Function]
) -> SourceWeights:
    nodes = (node for function in functions for node in function.graph.nodes)
    for op in (node.op for node in nodes if isinstance(node.op, ops.Weight)):
        source = sources.get(op.label)
        fits = source is not None and (source.dtype, source.shape) == (op.dtype, op.shape)
        expect(fits, f"weight {op.label!r} is missing, or has another type")
    overlaps = description.get("overlaps", [])  # older files do not say
    return SourceWeights(
        sources, (tuple(_read_view(it, sources) for it in run) for run in overlaps)
    )


def _read_view(data: Any, sources: Mapping[str, Source]) -> SharedView:
    name, offset, strides = data
    view, place = (
        SharedView(name, typed(offset, int), tuple(list_of(strides, int))),
        sources[name],
    )
    low, high = view.bounds(place.shape, place.dtype.itemsize)
    fits = 0 <= low < high and all(abs(it) < 2**62 for it in (high, *view.strides))
    expect(fits and 0 not in place.shape, f"weight {name!r} lies outside the memory that it shares")
    return view


def _check_data(weights: SourceWeights, stored: Safetensors) -> None:
    """Hashing takes longer than the rest of a load, so the cache remembers a file that passed."""
    passed = CacheEntry.of("checks", stored.metadata["sha256"], identity_of(stored.file.opened))
    if passed.read() is not None:
        return
    names = weights.names()
    with ThreadPoolExecutor(usable_cores()) as helpers:
        digests = helpers.map(lambda source: digest_of(source.stored()), names)
        for source, digest in zip(names, digests, strict=True):
            if digest != source.known_digest:
                problem = f"weight {names[source][0]!r} is damaged"
                raise FileError(problem, at=stored.file.name, fix=_GET_ANOTHER)
    passed.write(b"")


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
