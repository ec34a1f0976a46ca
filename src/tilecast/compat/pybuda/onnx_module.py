"""`OnnxModule`, on the ONNX front end."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

import tilecast as tc
from tilecast.checking.onnx_runtime import OnnxReference
from tilecast.compat import settings
from tilecast.compat.pybuda.inputs import Inputs, input_set
from tilecast.compat.pybuda.module import Module
from tilecast.compat.refusals import Misuse
from tilecast.compat.signatures import type_checked
from tilecast.frontends.onnx.sources import is_onnx, open_onnx
from tilecast.runtime.tensors import to_native


class OnnxModule(Module):
    @type_checked
    def __init__(self, name: str, module: Any, onnx_path: Any = None) -> None:
        super().__init__(name)
        if not (is_onnx(module) and hasattr(module, "graph")):
            problem = f"{type(module).__name__} is no onnx.ModelProto"
            raise Misuse(problem, at=self, fix="give what `onnx.load` returns")
        from tilecast.frontends.onnx.inputs import inputs_of, shape_of  # onnx is an extra

        self.module, self.onnx_path = module, onnx_path
        types = inputs_of(module.graph)
        self._takes = [*types]
        self._takes_one_row = all((shape_of(type_) or [])[:1] == [1] for type_ in types.values())

    def forward(self, *args: Any, **kwargs: Any) -> list[Any]:
        return list(self._uncompiled(input_set(kwargs or args)))

    def _uncompiled(self, inputs: Inputs) -> tuple[Any, ...]:
        """On ONNX Runtime, as in PyBuda."""
        return self._by_rows(partial(_on_onnx_runtime, open_onnx(self.module)), inputs)

    def _compiled(self, inputs: Inputs, precision: str, notes: Mapping[str, Any]) -> tc.Program:
        return tc.compile(self.module, self._calls(inputs)[0], settings.options.device, precision)

    def _outputs(self, program: tc.Program, inputs: Inputs) -> tuple[Any, ...]:
        return self._by_rows(program, inputs)

    def _by_rows(self, run: Any, inputs: Inputs) -> tuple[Any, ...]:
        first, *others = (run(**named) for named in self._calls(inputs))
        return tuple(map(torch.cat, zip(first, *others, strict=True)) if others else first)

    def _calls(self, inputs: Inputs) -> list[dict[str, Any]]:
        """The chip takes a batch a row at a time, so a model may be made for just one."""
        if not isinstance(inputs, dict):
            if len(inputs) != len(self._takes):
                fix = f"it takes {', '.join(self._takes)}"
                raise Misuse(f"{len(inputs)} inputs were given", at=self, fix=fix)
            inputs = dict(zip(self._takes, inputs, strict=True))
        batches = {getattr(x, "shape", ())[:1] for x in inputs.values()}
        if not self._takes_one_row or len(batches) != 1 or batches <= {(), (0,)}:
            return [inputs]
        rows = zip(*(x.split(1) for x in inputs.values()), strict=True)
        return [dict(zip(inputs, row, strict=True)) for row in rows]


def _on_onnx_runtime(model: Any, /, **inputs: Any) -> list[Any]:
    arrays = {name: to_native(x, name) for name, x in inputs.items()}
    return [torch.tensor(result) for result in OnnxReference(model, arrays).outputs]
