"""An ONNX file, and inputs that suit it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tilecast.bench.inputs import InputSpec, draw_all
from tilecast.errors import OptionError
from tilecast.frontends.onnx.sources import open_onnx
from tilecast.ir.dtypes import FLOATS, Array
from tilecast.ir.graph import TensorType
from tilecast.ir.ops.sources import label_of
from tilecast.ir.sizes import Shape

_LAST_TOKEN = 99  # few vocabularies are smaller


@dataclass(frozen=True)
class OnnxFile:
    path: Path

    def input_types(self) -> dict[str, TensorType]:
        graph = open_onnx(self.path).proto.graph
        from tilecast.frontends.onnx.inputs import inputs_of, slots_for

        slots = slots_for(inputs_of(graph), {})
        return {label_of(slot): slot.type for slot in slots}


@dataclass(frozen=True)
class OnnxWorkload:
    """The inputs given, and seeded ones for the rest. Free axes after the batch have `length`."""

    batch: int
    length: int
    shortest: int | None = None  # a mask has from this many ones to `length`
    given: Mapping[str, Array] = field(default_factory=dict)
    is_all_given: bool = False

    def __post_init__(self) -> None:
        if self.shortest and self.shortest > self.length:
            raise OptionError("--shortest is at most --length")

    def __str__(self) -> str:
        tokens = f"{self.shortest} to {self.length}" if self.shortest else self.length
        given = [f"{name} of shape {list(array.shape)}" for name, array in self.given.items()]
        made_up = [] if self.is_all_given else [f"batch {self.batch}, length {tokens}"]
        return ", ".join(made_up + given)

    def arrays(self, types: Mapping[str, TensorType]) -> dict[str, Array]:
        sizes = {  # of the axes that the inputs given have too
            size: own
            for name, array in self.given.items()
            if name in types
            for size, own in zip(types[name].shape, array.shape, strict=False)
        }

        def sized(shape: Shape) -> tuple[int, ...]:
            return tuple(
                size
                if isinstance(size, int)
                else sizes.setdefault(size, self.length if axis else self.batch)
                for axis, size in enumerate(shape)
            )

        specs = [self._spec(name, own, sized(own.shape)) for name, own in types.items()]
        return dict(zip(types, draw_all(specs), strict=True)) | dict(self.given)

    def _spec(self, name: str, type_: TensorType, shape: tuple[int, ...]) -> InputSpec:
        if name == "attention_mask" and self.shortest and len(shape) == 2:
            return InputSpec(shape, type_.dtype, (min(self.shortest, shape[1]), shape[1]), True)
        if type_.dtype in FLOATS or "mask" in name:
            return InputSpec(shape, type_.dtype, (1, 1) if "mask" in name else None)
        return InputSpec(shape, type_.dtype, (0, _LAST_TOKEN if name.endswith("input_ids") else 0))
