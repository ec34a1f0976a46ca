"""ONNX Runtime's `InferenceSession`, so that trying tilecast is one changed import."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilecast.compiler import check_device, compile_into
from tilecast.errors import FileError, InputError, ModelError, OptionError
from tilecast.frontends.onnx.opened import OnnxModel
from tilecast.frontends.onnx.sources import open_onnx
from tilecast.frontends.registry import CompileRequest
from tilecast.ir.dtypes import Array
from tilecast.runtime.files import PathLike, identity_of
from tilecast.runtime.forks import forks_delayed
from tilecast.runtime.module import Module
from tilecast.runtime.options import Options
from tilecast.runtime.program import Program
from tilecast.runtime.specialisation import Specialisations
from tilecast.runtime.tensors import is_tensor, to_native

__all__ = ["InferenceSession"]

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_OPTIONS = "device", "precision", "skip_padding", "mask", "threads", "mesh", "winograd"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model declares it."""

    name: str
    type: str  # as in "tensor(float)"
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Compiles the model at once, and again for any inputs that its programs do not take.

    Of `sess_options`, only `intra_op_num_threads` counts. `options` are as for `tilecast.compile`.
    """

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise ModelError(f"cannot open a {type(path_or_bytes).__name__}", fix="pass a path")
        self._module = Module(_options(sess_options, providers, options))
        model = open_onnx(path_or_bytes)
        from tilecast.frontends.onnx.inputs import inputs_of, shape_of
        from tilecast.frontends.onnx.survey import survey
        from tilecast.frontends.onnx.tensors import spelling_of

        # A file is read again if it must be, so that its weights do not stay in memory.
        self._source = model if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        self._identity = self._identity_now()
        proto = model.proto
        declared = inputs_of(proto.graph)
        self._inputs, self._outputs = (
            [NodeArg(name, spelling_of(own), shape_of(own) or []) for name, own in types.items()]
            for types in (declared, {own.name: own.type for own in proto.graph.output})
        )
        self._places = {own.name: at for at, own in enumerate(proto.graph.output)}
        self._metadata = ModelMetadata(
            proto.producer_name,
            proto.graph.name,
            proto.domain,
            proto.doc_string,
            proto.model_version,
            {entry.key: entry.value for entry in proto.metadata_props},
        )
        has_ranks = None not in map(shape_of, declared.values())
        # A flag, as in a decoder with and without a cache, picks among branches of other shapes.
        self._flags = [own.name for own in self._inputs if _may_be_flag(own)]
        self._programs: Specialisations[tuple[object, ...], Program] = Specialisations()
        if self._flags or not has_ranks:
            survey(proto)
        else:
            self._programs.choose((), lambda _: None, lambda _: self._compile(model, None, {}))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs named, or else all of them."""
        if unknown := [name for name in output_names or () if name not in self._places]:
            fix = f"the model gives {', '.join(self._places)}"
            raise InputError(f"unknown output {unknown[0]!r}", fix=fix)
        inputs = self._tensors(input_feed)
        bools = {name: to_native(inputs[name], name) for name in self._flags}
        flags = {name: array for name, array in bools.items() if array.shape in ((), (1,))}
        inputs = {name: tensor for name, tensor in inputs.items() if name not in flags}
        program, call = self._programs.choose(
            tuple((name, flag.shape, flag.tobytes()) for name, flag in flags.items()),
            lambda program: program._bind((), inputs),
            lambda _: self._compile(self._unchanged_source(), inputs, flags),
        )
        results = program._run(call)
        return (
            [results[self._places[name]] for name in output_names] if output_names else [*results]
        )

    def get_inputs(self) -> list[NodeArg]:
        return [*self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [*self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return [_PROVIDERS[self._module.options.device.partition(":")[0]]]

    def _tensors(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Lists and numbers take the declared type."""
        from tilecast.frontends.onnx.tensors import dtype_spelled

        if not isinstance(feed, Mapping):
            raise InputError(f"input_feed is {type(feed).__name__}", fix="map names to arrays")
        tensors = dict(feed)
        for own in self._inputs:
            if own.name not in feed:
                raise InputError(f"missing input {own.name!r}")
            if not is_tensor(feed[own.name]):
                try:
                    tensors[own.name] = np.asarray(feed[own.name], dtype_spelled(own.type))
                except (TypeError, ValueError, OverflowError):
                    raise InputError(f"input {own.name!r} is not a {own.type}") from None
        return tensors

    @forks_delayed()
    def _compile(self, model: object, inputs: Any, flags: Mapping[str, Array]) -> Program:
        return compile_into(self._module, CompileRequest(model, inputs, weights=flags or None))

    def _identity_now(self) -> tuple[int, ...] | None:
        is_there = isinstance(self._source, Path) and self._source.exists()
        return identity_of(os.stat(str(self._source))) if is_there else None

    def _unchanged_source(self) -> OnnxModel:
        if self._identity_now() != self._identity:
            problem = "these inputs need another program, but the file has changed"
            raise FileError(problem, at=self._source, fix="open a new session")
        return open_onnx(self._source)


def _may_be_flag(slot: NodeArg) -> bool:
    """One of no declared rank also has the shape [], and a call may give a whole mask for it."""
    return slot.type == "tensor(bool)" and slot.shape in ([], [1])


def _options(settings: Any, providers: Sequence[Any] | None, given: Mapping[str, Any]) -> Options:
    """It runs on the CPU if that is among the providers, unless `device` says otherwise."""
    if unknown := [name for name in given if name not in _OPTIONS]:
        raise OptionError(f"unknown option {unknown[0]!r}", fix=f"use {', '.join(_OPTIONS)}")
    names = [own if isinstance(own, str) else own[0] for own in providers or _PROVIDERS.values()]
    device = given.get("device") or next(
        (own for own in _PROVIDERS if _PROVIDERS[own] in names), None
    )
    if device is None:
        fix = f"list {' or '.join(_PROVIDERS.values())}"
        raise OptionError(f"there is no provider {names[0]!r}", fix=fix)
    threads = getattr(settings, "intra_op_num_threads", 0) or None
    options = Options(**{"threads": threads, **given, "device": str(device)})
    check_device(options)
    return options
