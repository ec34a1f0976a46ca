"""Device images, which are .tcast files that also keep the shapes of their sample inputs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch

import tilecast as tc
from tilecast.compat import settings
from tilecast.compat.pybuda.inputs import Inputs, flattened
from tilecast.compat.pybuda.placeable import Placeable
from tilecast.compat.refusals import Misuse, log_ignored, refuse, refusing
from tilecast.compat.signatures import type_checked
from tilecast.errors import FileError, OptionError
from tilecast.ir.dtypes import FLOATS

__getattr__ = refusing("pybuda.tti")

_SHAPE_NOTE = "shape_of_sample_input_{}"


def shape_notes(inputs: Inputs) -> dict[str, Any]:
    shapes = (torch.tensor(it.shape, dtype=torch.int64) for it in flattened(inputs))
    return {_SHAPE_NOTE.format(at): shape for at, shape in enumerate(shapes)}


class TTDeviceImage:
    __getattr__ = refusing("pybuda.TTDeviceImage")

    @type_checked
    def __init__(self, program: tc.Program, path: str | os.PathLike[str]) -> None:
        self._program, self._path = program, Path(path)

    @staticmethod
    @type_checked
    def load_from_disk(
        tti_file_path: str | os.PathLike[str], device_id_overrides: object = None
    ) -> TTDeviceImage:
        load = partial(tc.load, tti_file_path, device=settings.options.device)
        if settings.options.skip_padding:
            try:
                return TTDeviceImage(load(skip_padding=True), tti_file_path)
            except OptionError as error:  # such as for a model that takes no mask
                log_ignored(f"{tti_file_path}, as {error.problem}", {"skip_padding": True})
        return TTDeviceImage(load(), tti_file_path)

    def get_input_shapes(self) -> list[list[int]]:
        weights = self._program._module.weights.sources
        notes = [*takewhile(weights.by_name.__contains__, map(_SHAPE_NOTE.format, count()))]
        if not notes:
            problem = "it keeps no shapes, as it is of an ONNX model or not from compile_to_image"
            raise Misuse(problem, at=self._path)
        return [weights[name].tolist() for name in notes]

    def info(self) -> None:
        print(f"{self._path}: {self._program}")

    @staticmethod
    def _saved(program: tc.Program, path: str | os.PathLike[str]) -> TTDeviceImage:
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"its folder cannot be made: {error.strerror}", at=path) from None
        program.save(path)
        return TTDeviceImage(program, path)

    def _module(self) -> Placeable:
        return _LoadedModule(self._path.stem, self._program)


class _LoadedModule(Placeable):
    @type_checked
    def __init__(self, name: str, program: tc.Program) -> None:
        super().__init__(name)
        self._program = program

    def _named(self, inputs: Inputs) -> Inputs:
        """Tensors by position come in the order of the samples, even if those had keys."""
        if isinstance(inputs, dict):
            return super()._named(inputs)
        signature, tensors = self._program._signature, [*flattened(inputs)]
        names = self.input_names or [*signature.tensors]
        if len(tensors) != len(names):
            return inputs
        return {**signature.fixed, **dict(zip(names, tensors, strict=True))}

    def _float_types(self) -> set[Any]:
        types = self._program._signature.tensors.values()
        return {getattr(torch, type_.dtype.name) for type_ in types if type_.dtype in FLOATS}

    def _uncompiled(self, inputs: Inputs) -> tuple[Any, ...]:
        refuse("verifying a loaded image", fix="give verify_cfg to compile_to_image")

    def _compiled(self, inputs: Inputs, precision: str, notes: Mapping[str, Any]) -> tc.Program:
        return self._program
