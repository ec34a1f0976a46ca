"""Suites: families of entries, as TOML. Every later release must read format 1."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any, ClassVar, Literal

from tilecast.bench.case import BenchCase, Download, ModuleFile, Script
from tilecast.bench.documents import checked, read_toml
from tilecast.bench.inputs import InputSpec
from tilecast.bench.iree_definitions import read_definitions
from tilecast.bench.workload import HubModel
from tilecast.errors import Error, FileError, OptionError

BUILT_IN = Path(__file__).with_name("suite.toml")

_FORMAT = 1
_MOST_ENTRIES = 10_000


class _Table:
    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True)
class _Source(_Table):
    path: str | None = None
    weights: str | None = None
    url: str | None = None
    generator: str | None = None
    model: str | None = None
    config: dict[str, Any] | None = None
    arguments: dict[str, Any] | None = None


@dataclass(frozen=True)
class _Family(_Table):
    id: str
    name: str
    source: _Source
    inputs: list[str]
    batch_sizes: list[int]
    tags: list[str] = field(default_factory=list)
    function: str = "main"
    gflop: float | None = None


@dataclass(frozen=True)
class _Suite(_Table):
    format: Literal[1]
    family: list[_Family]


def read_suite(path: Path) -> list[BenchCase]:
    """A TOML file, or a Python file of IREE's model definitions. Nothing is fetched or built."""
    cases = read_definitions(path) if path.suffix == ".py" else _read_families(path)
    if not cases:
        raise FileError("the suite has no entries", at=path)
    name, uses = Counter(case.name for case in cases).most_common(1)[0]
    if uses > 1:
        fix = "give each family a name of its own, with ${batch_size} in it"
        raise FileError(f"{uses} entries are named {name!r}", at=path, fix=fix)
    return cases


def _read_families(path: Path) -> list[BenchCase]:
    families = checked(_Suite, read_toml(path), _FORMAT, path).family
    if sum(len(family.batch_sizes) for family in families) > _MOST_ENTRIES:
        raise FileError(f"the suite has more than {_MOST_ENTRIES:,} entries", at=path)
    cases: dict[str, list[BenchCase]] = {}
    for family in families:
        try:
            if family.id in cases:
                raise OptionError("another family has this id")
            if min(family.batch_sizes, default=0) < 1:
                raise OptionError("batch_sizes needs one or more numbers, all above 0")
            cases[family.id] = [_case(family, batch, path.parent) for batch in family.batch_sizes]
        except Error as error:
            place = f"{path}, family {family.id!r}"
            raise FileError(error.problem, at=place, fix=error.fix) from None
    return [case for family in cases.values() for case in family]


def _case(family: _Family, batch: int, folder: Path) -> BenchCase:
    return BenchCase(
        name=_fill(family.name, batch),
        family=family.id,
        batch=batch,
        source=_source(family.source, family.function, batch, folder),
        inputs=tuple(InputSpec.parse(_fill(value, batch)) for value in family.inputs),
        is_stablehlo=family.source.generator != "torch",
        tags=(*family.tags, f"batch-{batch}"),
        gflop=family.gflop,
    )


def _source(
    source: _Source, function: str, batch: int, folder: Path
) -> HubModel | ModuleFile | Download | Script:
    def located(template: str) -> Path:
        return folder / os.path.expanduser(_fill(template, batch))

    given = {key: value for key, value in vars(source).items() if value is not None}
    match given:
        case {"path": path, **rest} if rest.keys() <= {"weights"}:
            weights = located(source.weights) if source.weights else None
            return ModuleFile(located(path), function, weights)
        case {"url": url, **rest} if not rest:
            return Download(_fill(url, batch), function)
        case {"generator": _} if function != "main":
            raise OptionError(f"a generator's function is 'main', not {function!r}")
        case {"generator": "jax" | "torch" as kind, "model": model, **rest} if not rest:
            found = str(folder / model) if (folder / model).exists() else model
            return HubModel(found, keeps_head=kind == "torch")
        case {"generator": "jax" | "torch" as kind, "config": config, **rest} if not rest:
            return HubModel(config, keeps_head=kind == "torch")
        case {"generator": script, **rest} if ".py:" in script and rest.keys() <= {"arguments"}:
            path, _, name = script.rpartition(":")
            return Script(located(path), name, source.arguments or {})
    fix = (
        "give a path, perhaps with weights; a url; the generator 'jax' or 'torch' with a model or "
        "a config; or a generator such as 'models.py:build', perhaps with arguments"
    )
    raise OptionError(f"{given} is not a source", fix=fix)


def _fill(template: str, batch: int) -> str:
    try:
        return Template(template).substitute(batch_size=batch)
    except (KeyError, ValueError):
        fix = "the only placeholder is ${batch_size}, and $$ gives a dollar sign"
        raise OptionError(f"cannot fill in {template!r}", fix=fix) from None
