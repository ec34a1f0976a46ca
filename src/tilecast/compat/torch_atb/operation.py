"""`Operation`: a parameter object or a whole graph, as one compiled program."""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any, ClassVar, TypeAlias

import torch

import tilecast as tc
from tilecast.compat import settings
from tilecast.compat.refusals import Misuse, refusing
from tilecast.compat.torch_atb.param import Param, Translation
from tilecast.errors import InputError, ShapeError

Types: TypeAlias = tuple[tuple[Sequence[int], Any], ...]  # each input's shape and dtype

_PROGRAMS_KEPT = 64
_TIMES_KEPT = 1000


class Prof:
    _times: ClassVar[dict[str, deque[int]]] = defaultdict(partial(deque, maxlen=_TIMES_KEPT))

    @staticmethod
    def get_prof_stats() -> "Prof":
        return Prof()

    def get_run_time_stats(self, name: str) -> list[int]:
        """The microseconds of the latest calls of operations with this name."""
        return list(self._times.get(name, ()))


class Operation:
    """It is compiled for each new set of input shapes and types."""

    __getattr__ = refusing("torch_atb.Operation")

    def __init__(self, param: Param | Translation, name: str = "") -> None:
        if not isinstance(param, Param | Translation):
            fix = "pass a parameter object, such as a LinearParam"
            raise Misuse(f"cannot make an operation of {type(param).__name__}", fix=fix)
        self.name = name or type(param).__name__.replace("Param", "Operation")
        self._translation = deepcopy(param)._translated() if isinstance(param, Param) else param
        self.input_num, self.output_num = self._translation.inputs, self._translation.outputs
        self._program_for = lru_cache(_PROGRAMS_KEPT)(
            partial(_compiled, self.name, self._translation)
        )
        self._is_consumed = False

    def forward(self, inTensors: Sequence[Any]) -> list[Any]:
        began = time.perf_counter_ns()
        self._require_unconsumed()
        is_list = isinstance(inTensors, list | tuple)
        if not is_list or not all(isinstance(it, torch.Tensor) for it in inTensors):
            raise Misuse("forward takes a list of torch tensors", at=self.name)
        self._require_count("inputs", len(inTensors), self.input_num)
        types = tuple((it.shape, it.dtype) for it in inTensors)
        try:
            results = self._program_for(types)(*inTensors)
        except (InputError, ShapeError) as error:
            raise Misuse(str(error), at=self.name) from None
        Prof._times[self.name].append((time.perf_counter_ns() - began) // 1000)
        return list(results) if self.output_num > 1 else [results][: self.output_num]

    def __repr__(self) -> str:
        return f"op name: {self.name}, input_num: {self.input_num}, output_num: {self.output_num}"

    def _consume(self, inputs: int, outputs: int) -> Translation:
        """Hand it over to a graph, which names so many tensors for it."""
        self._require_unconsumed()
        self._require_count("inputs", inputs, self.input_num)
        self._require_count("outputs", outputs, self.output_num)
        self._is_consumed = True
        return self._translation

    def _require_unconsumed(self) -> None:
        if self._is_consumed:
            raise Misuse("it is part of a graph now", at=self.name, fix="make another Operation")

    def _require_count(self, what: str, given: int, wanted: int) -> None:
        if given != wanted:
            raise Misuse(f"{given} {what} were given, but it has {wanted}", at=self.name)


def _compiled(name: str, translation: Translation, types: Types) -> tc.Program:
    graph = tc.Graph(name)
    inputs = [graph.input(f"input {at}", tuple(it), dtype) for at, (it, dtype) in enumerate(types)]
    # A graph needs an output, even if all that it does is to write to an input.
    for at, result in enumerate(tc.fuse(lambda *given: translation(*given) or given[:1])(*inputs)):
        graph.output(f"output {at}", result)
    # The chip too rounds what passes between nodes, but a lone product reads exact inputs.
    floats = {dtype for _, dtype in types if dtype.is_floating_point}
    is_coarse = translation.nodes > 1 and floats and floats <= {torch.float16, torch.bfloat16}
    precision = "16bit" if is_coarse else "float32"
    return tc.compile(graph, device=settings.options.device, precision=precision)
