"""What every pipeline has: a module, the settings of its task, and weights that can be replaced."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from tilecast.compiler import program_for
from tilecast.errors import InputError
from tilecast.runtime.concurrency import ReadWriteLock
from tilecast.runtime.files import PathLike
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.module import FORWARD, Module
from tilecast.runtime.program import Program

T = TypeVar("T")

# The functions that a pipeline may have besides the model's forward pass.
ENCODE, STEP = "encode", "step"
ENCODE_TILE, STEP_WITH_TILE = "encode_tile", "step_with_tile"


class Pipeline:
    """A compiled model with its tokenizer or processor. Any thread may call it.

    All of its programs are compiled when it is made, and none later.
    """

    task: ClassVar[str]

    def __init__(self, module: Module) -> None:
        self._module = module
        self._programs: list[Program] = []
        self._steady = ReadWriteLock()  # a request of several calls reads, and an update writes
        self._updating = threading.Lock()
        self._add_forward: Callable[[], None] = lambda: None  # for a model that came without it

    def update_weights(self, weights: Mapping[str, Any] | PathLike) -> None:
        """As `Program.update_weights`. Each request sees the old weights or the new."""
        threads = self._module.options.threads or usable_cores()
        with self._updating, self._steady.writing():
            self._between_requests(lambda: self._module.weights.update(weights, threads))

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Write a file for `tilecast.pipeline`. `tilecast.load` gives its forward pass.

        With `compact`, matrices are stored only as finely as the precision needs.
        """
        self._forward_program().save(path, compact=compact)

    def explain(self) -> str:
        """As `Program.explain`, for each of its programs."""
        return "\n\n".join(program.explain() for program in self._programs)

    def __repr__(self) -> str:
        return f"Pipeline({self.task!r})"

    def _forward_program(self) -> Program:
        with self._updating:
            if FORWARD not in self._module.functions:
                self._module.weights.exclusively("compile", self._add_forward)
        return program_for(self._module, FORWARD)

    def _between_requests(self, work: Callable[[], None]) -> None:
        work()

    def _kept(self, program: Program) -> Program:
        self._programs.append(program)
        return program


def one_or_many(given: Any, is_one: bool, answer: Callable[[list[Any]], Any]) -> Any:
    """One input gives one answer, and a list of them gives as many."""
    if is_one:
        return answer([given])[0]
    if isinstance(given, Mapping) or not hasattr(given, "__iter__"):
        raise InputError(f"the input is {type(given).__name__}", fix="give one, or a list of them")
    return answer([*given])
