"""What is placed on a device: a PyTorch module, or one written in `pybuda.op`."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, count
from typing import Any, TypeVar

import torch

import tilecast as tc
from tilecast.compat import settings
from tilecast.compat.pybuda.inputs import Inputs, called, flattened, mapped
from tilecast.compat.pybuda.placeable import Placeable
from tilecast.compat.pybuda.run.api import run_inference
from tilecast.compat.pybuda.tensor import Parameter, Tensor, building, operand
from tilecast.compat.pybuda.transformers.version_4 import with_records_inside
from tilecast.compat.refusals import Misuse, bound, log_ignored, refusing
from tilecast.compat.signatures import type_checked

__getattr__ = refusing("pybuda.module")

Member = TypeVar("Member")


class Module(Placeable):
    def run(self, *args: Any) -> list[Tensor]:
        return run_inference(self, inputs=[args]).get()


class PyTorchModule(Module):
    @type_checked
    def __init__(self, name: str, module: Any, redirect_forward: bool = True) -> None:
        super().__init__(name)
        if not isinstance(module, torch.nn.Module):
            raise Misuse(f"{type(module).__name__} is no torch.nn.Module", at=self)
        self.module, self.original_forward = module, module.forward
        if redirect_forward:
            module.original_forward = module.forward

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        model = with_records_inside(self.module)
        return model(*args, **kwargs) if kwargs else called(model, self._named(args))

    def _float_types(self) -> set[Any]:
        return {it.dtype for it in self.module.parameters() if it.is_floating_point()}

    def _uncompiled(self, inputs: Inputs) -> tuple[Any, ...]:
        with torch.no_grad():
            return tuple(it.clone() for it in flattened(called(self._model(), inputs)))

    def _compiled(self, inputs: Inputs, precision: str, notes: Mapping[str, Any]) -> tc.Program:
        model, options = self._model(), settings.options
        if notes:
            model = copy.copy(model)
            model._buffers = {**model._buffers, **notes}
        positional = [*inspect.signature(model.forward).parameters][: len(inputs)]
        has_mask = options.mask in (inputs if isinstance(inputs, dict) else positional)
        if options.skip_padding and not has_mask:
            log_ignored(f"{self}, which is given no {options.mask}", {"skip_padding": True})
        return tc.compile(
            model, inputs, options.device, precision, options.skip_padding and has_mask
        )

    def _verified(self, program: tc.Program, inputs: Inputs, tolerance: float) -> tuple[Any, Any]:
        report: Any = tc.verify(program, self._model(), inputs, tolerance=tolerance)
        return report, report.outputs

    def _followed_by(self, others: Sequence[Placeable]) -> Placeable:
        models = [module._model() for module in others if isinstance(module, PyTorchModule)]
        if len(models) < len(others):
            return super()._followed_by(others)
        return PyTorchModule(self.name, _Chain([self._model(), *models]), redirect_forward=False)

    def _model(self) -> Any:
        return with_records_inside(self.module.eval())


class _Chain(torch.nn.ModuleList):  # type: ignore[misc]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        for module in self:
            args, kwargs = tuple(flattened(module(*args, **kwargs))), {}
        return args


class PyBudaModule(Module):
    """A subclass writes `forward` in `pybuda.op`. Its `Parameter`s are attributes, or in those."""

    @type_checked
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._added: dict[str, Tensor] = {}
        self._constants: dict[str, Tensor | None] = {}

    @type_checked
    def add_parameter(self, name: str, parameter: Tensor, prepend_name: bool = False) -> None:
        self._added[name] = parameter

    def get_parameters(self, submodules: bool = True) -> list[Parameter]:
        found = [it for _, it in self._members(Parameter)]
        if submodules:
            found += [it for _, sub in self._members(PyBudaModule) for it in sub.get_parameters()]
        return list(dict.fromkeys(found))

    @type_checked
    def get_parameter(self, name: str) -> Parameter:
        if (parameter := dict(self._members(Parameter)).get(name)) is None:
            raise Misuse(f"it has no parameter {name!r}", at=self)
        return parameter

    @type_checked
    def set_parameter(self, name: str, data: Any) -> None:
        self.get_parameter(name).set_value(data)

    @type_checked
    def load_parameter_dict(self, data: Mapping[str, Any]) -> None:
        for name, value in data.items():
            self.set_parameter(name, value)

    @type_checked
    def add_constant(self, name: str, prepend_name: bool = False, shape: object = None) -> None:
        self._constants[name] = None

    @type_checked
    def get_constant(self, name: str) -> Tensor:
        if (constant := self._constants.get(name)) is None:
            raise Misuse(f"it has no value for the constant {name!r}", at=self)
        return constant

    @type_checked
    def set_constant(self, name: str, data: Any) -> None:
        if name not in self._constants:
            raise Misuse(f"it has no constant {name!r}", at=self, fix="call add_constant first")
        self._constants[name] = Tensor.create_from_torch(data)

    def _members(self, kind: type[Member]) -> Iterator[tuple[str, Member]]:
        """With their names. One in a dictionary goes by its key, and one in a list by its place."""
        for name, value in vars(self).items():
            named = {name: value}
            if isinstance(value, dict):
                named = value
            elif isinstance(value, list | tuple):
                named = {f"{name}_{at}": it for at, it in enumerate(value)}
            yield from ((key, it) for key, it in named.items() if isinstance(it, kind))

    def _uncompiled(self, inputs: Inputs) -> tuple[Any, ...]:
        called(partial(bound, self, inspect.signature(self.forward)), inputs)
        return tuple(it.value() for it in flattened(called(self, mapped(Tensor, inputs))))

    def _compiled(self, inputs: Inputs, precision: str, notes: Mapping[str, Any]) -> tc.Program:
        graph, signature = tc.Graph(self.name), inspect.signature(self.forward)
        called(partial(bound, self, signature), inputs)
        names = chain(signature.parameters, (f"input {at}" for at in count()))
        named = inputs if isinstance(inputs, dict) else dict(zip(names, inputs, strict=False))
        if not all(isinstance(it, torch.Tensor) for it in named.values()):
            raise Misuse("each input must be one tensor", at=self)
        nodes = {name: Tensor(graph.input(name, it.shape, it.dtype)) for name, it in named.items()}
        with building(graph):
            results = called(self, nodes if isinstance(inputs, dict) else tuple(nodes.values()))
            for at, result in enumerate(flattened(results)):
                graph.output(f"output {at}", operand(result))
        for name, note in notes.items():
            graph.weight(name, note)
        return tc.compile(graph, device=settings.options.device, precision=precision)
