"""Loops and branches. A region sees only its inputs, so all that it reads is an operand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilecast.ir.dtypes import BOOL, I32, Array
from tilecast.ir.graph import Graph, TensorType, require
from tilecast.ir.ops.host import Unfused

RegionRunner: TypeAlias = Callable[[Graph, Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Control(Unfused):
    """Its last operands are the inputs of each of its regions."""

    @property
    def own_operands(self) -> int:
        """How many operands come before those that its regions only read."""
        raise NotImplementedError

    def run(self, run_region: RegionRunner, *operands: Array) -> list[Array]:
        """The op's meaning, given that of a region."""
        raise NotImplementedError


@dataclass(frozen=True)
class While(Control):
    """Replace the first operands by the results of `body`, for as long as `condition` holds."""

    condition: Graph
    body: Graph

    @property
    def own_operands(self) -> int:
        return len(self.body.outputs)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        carried = operands[: self.own_operands]
        require(bool(carried), "a loop changes nothing")
        _require_region(self.condition, operands, [TensorType(BOOL, ())])
        _require_region(self.body, operands, carried)
        return carried

    def run(self, run_region: RegionRunner, *operands: Array) -> list[Array]:
        carried, shared = list(operands[: self.own_operands]), operands[self.own_operands :]
        while run_region(self.condition, [*carried, *shared])[0]:
            carried = run_region(self.body, [*carried, *shared])
        return carried


@dataclass(frozen=True)
class Case(Control):
    """The results of the branch that the first operand numbers, or else of the last."""

    branches: tuple[Graph, ...]

    @property
    def own_operands(self) -> int:
        return 1

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        results = tuple(output.type for branch in self.branches[:1] for output in branch.outputs)
        require(bool(results) and operands[0] == TensorType(I32, ()), "a case does not fit")
        for branch in self.branches:
            _require_region(branch, operands[1:], results)
        return results

    def run(self, run_region: RegionRunner, *operands: Array) -> list[Array]:
        number = int(operands[0])
        return run_region(
            self.branches[number if 0 <= number < len(self.branches) else -1], operands[1:]
        )


def _require_region(
    region: Graph, takes: Sequence[TensorType], gives: Sequence[TensorType]
) -> None:
    own = [[it.type for it in side] for side in (region.inputs, region.outputs)]
    require(own == [[*takes], [*gives]], "a region does not suit the operands of its op")
