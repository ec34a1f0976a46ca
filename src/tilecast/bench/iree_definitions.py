"""Runs a file of IREE's model definitions, on a stand-in for its `e2e_test_framework` package."""

import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from string import Template
from types import ModuleType
from typing import Any

from tilecast.bench.case import BenchCase, Download
from tilecast.bench.documents import read_text
from tilecast.bench.inputs import InputSpec
from tilecast.errors import Error, FileError, first_line
from tilecast.ir.dtypes import I32, I64

_PACKAGE = "e2e_test_framework"
_TOKENS = 1, 999  # within any real vocabulary


class ModelSourceType(Enum):
    EXPORTED_LINALG_MLIR = "exported_linalg_mlir"
    EXPORTED_STABLEHLO_MLIR = "exported_stablehlo_mlir"
    EXPORTED_TFLITE = "exported_tflite"


@dataclass(frozen=True)
class Model:
    id: str
    name: str
    tags: Sequence[str]
    source_type: ModelSourceType
    source_url: str
    entry_function: str
    input_types: Sequence[str]
    input_url: str | None = None
    expected_output_url: str | None = None
    verify_params: Sequence[str] = ()

    def __str__(self) -> str:
        return self.name


def partial_template_substitute(template: Template, **values: object) -> Template:
    return Template(template.safe_substitute(values))


def generate_batch_models(
    id_template: Template,
    name_template: Template,
    tags: Sequence[str],
    source_type: ModelSourceType,
    source_url_template: Template,
    entry_function: str,
    input_type_templates: Sequence[Template],
    batch_sizes: Iterable[int],
) -> dict[int, Model]:
    return {
        batch: Model(
            id_template.substitute(batch_size=batch),
            name_template.substitute(batch_size=batch),
            [*tags, f"batch-{batch}"],
            source_type,
            source_url_template.substitute(batch_size=batch),
            entry_function,
            [it.substitute(batch_size=batch) for it in input_type_templates],
        )
        for batch in batch_sizes
    }


def read_definitions(path: Path) -> list[BenchCase]:
    """Each StableHLO model that the file's variables hold."""
    text, variables = read_text(path), {"__name__": path.stem, "__file__": str(path)}
    stand_in = _stand_in()
    displaced = {name: sys.modules[name] for name in stand_in if name in sys.modules}
    sys.modules.update(stand_in)
    try:
        exec(compile(text, path, "exec"), variables)
        models = {id(model): model for model in _models_in(variables.values())}.values()
        wanted = ModelSourceType.EXPORTED_STABLEHLO_MLIR
        return [_case(model) for model in models if model.source_type == wanted]
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {it.lineno}" for it in frames if it.filename == str(path)]
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        raise FileError(kind + first_line(error), at=f"{path}{''.join(lines[-1:])}") from error
    finally:
        for name in stand_in:
            del sys.modules[name]
        sys.modules.update(displaced)


def _stand_in() -> dict[str, ModuleType]:
    def unique_id(name: str) -> str:
        if not name.isupper():
            raise AttributeError(name)
        return name

    contents: dict[str, dict[str, Any]] = {
        "": {},
        ".unique_ids": {"__getattr__": unique_id},
        ".definitions": {},
        ".definitions.common_definitions": {it.__name__: it for it in (Model, ModelSourceType)},
        ".models": {},
        ".models.utils": {
            it.__name__: it for it in (partial_template_substitute, generate_batch_models)
        },
    }
    modules: dict[str, ModuleType] = {}
    for suffix, members in contents.items():
        module = modules[_PACKAGE + suffix] = ModuleType(_PACKAGE + suffix)
        vars(module).update(members)
        parent, _, name = module.__name__.rpartition(".")
        if parent:
            setattr(modules[parent], name, module)
    return modules


def _models_in(values: Iterable[object]) -> Iterator[Model]:
    for value in values:
        group = list(value.values()) if isinstance(value, Mapping) else value
        members = group if isinstance(group, list | tuple) else [group]
        yield from (member for member in members if isinstance(member, Model))


def _case(model: Model) -> BenchCase:
    inputs = [InputSpec.parse(it) for it in model.input_types]
    if len(inputs) % 2 == 0 and all(value.dtype in (I32, I64) for value in inputs):
        inputs[::2] = [replace(it, span=_TOKENS) for it in inputs[::2]]  # ids, each before its mask
    batches = [int(tag.removeprefix("batch-")) for tag in model.tags if tag.startswith("batch-")]
    batch = batches[-1] if batches else 1
    source = Download(model.source_url, model.entry_function)
    family = model.id.removesuffix(f"-batch{batch}")
    return BenchCase(model.name, family, batch, source, tuple(inputs), tags=tuple(model.tags))
