"""What a device needs of a module. `Module` adds `run`, which in turn needs the devices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tilecast as tc
from tilecast.compat.pybuda.inputs import Inputs, called, flattened, input_set, mapped
from tilecast.compat.refusals import Misuse, refuse, refusing
from tilecast.compat.signatures import type_checked


class Placeable:
    __getattr__ = refusing("pybuda.Module")

    @type_checked
    def __init__(self, name: str) -> None:
        self.name = name
        self.input_names: list[str] = []

    def get_name(self) -> str:
        return self.name

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise Misuse("it has no forward method", at=self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def cpu_eval_forward(self, *args: Any, **kwargs: Any) -> list[Any]:
        return list(self._uncompiled(self._named(input_set(kwargs or args))))

    def __repr__(self) -> str:
        return f"Module {self.name}"

    def _named(self, inputs: Inputs) -> Inputs:
        """The keys of a mapping also name the inputs that later come by position."""
        if isinstance(inputs, dict):
            self.input_names = list(inputs)
        elif self.input_names:
            if len(inputs) != len(self.input_names):
                fix = f"it takes {', '.join(self.input_names)}"
                raise Misuse(f"{len(inputs)} inputs were given", at=self, fix=fix)
            return dict(zip(self.input_names, inputs, strict=True))
        return inputs

    def _converted(self, inputs: Inputs) -> Inputs:
        """Floats take the module's type, if it has just one, as a chip's queue converts them."""
        has_floats = any(it.is_floating_point() for it in flattened(inputs))
        if not has_floats or len(dtypes := self._float_types()) != 1:
            return inputs
        return mapped(lambda it: it.to(*dtypes) if it.is_floating_point() else it, inputs)

    def _float_types(self) -> set[Any]:
        return set()

    def _uncompiled(self, inputs: Inputs) -> tuple[Any, ...]:
        raise Misuse("it has nothing to run", at=self, fix="use PyTorchModule or PyBudaModule")

    def _compiled(self, inputs: Inputs, precision: str, notes: Mapping[str, Any]) -> tc.Program:
        """`notes` are tensors for the program to keep among its weights."""
        raise Misuse("it has nothing to compile", at=self, fix="use PyTorchModule or PyBudaModule")

    def _outputs(self, program: tc.Program, inputs: Inputs) -> tuple[Any, ...]:
        return tuple(flattened(called(program, inputs)))

    def _verified(self, program: tc.Program, inputs: Inputs, tolerance: float) -> tuple[Any, Any]:
        """A report on all that was compared, and one on the outputs alone."""
        actual = self._outputs(program, inputs)
        report = tc.compare(self._uncompiled(inputs), actual, tolerance=tolerance)
        return report, report

    def _followed_by(self, others: Sequence[Placeable]) -> Placeable:
        """One module that does the work of them all."""
        refuse("an image of several modules that are not all PyTorchModules")
