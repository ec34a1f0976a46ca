"""The step that loops and branches are lowered to."""

from dataclasses import dataclass

from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import Graph, Op, TensorType


@dataclass(frozen=True)
class Jump(Op):
    """Go on so many steps from here: by the distance that the operand numbers, or by the last."""

    distances: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"jump({'|'.join(f'{it:+}' for it in self.distances)})"

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(BOOL, ())  # never written: it only names the step among the effects

    def distance_for(self, number: int) -> int:
        return self.distances[number if 0 <= number < len(self.distances) else -1]


def jump_of(body: Graph) -> Jump | None:
    op = body.outputs[0].op
    return op if isinstance(op, Jump) else None


def jumps_back(body: Graph) -> bool:
    jump = jump_of(body)
    return jump is not None and min(jump.distances) < 0
