"""The back ends, by the kind of device. A new one is a row of `BACK_ENDS`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.backends.cpu.kernel_cache import cached_kernel
from tilecast.backends.cpu.targets import chosen_target
from tilecast.backends.cuda.opening import open_device
from tilecast.errors import OptionError
from tilecast.ir.graph import Graph
from tilecast.runtime.options import Options
from tilecast.runtime.program import Executable
from tilecast.runtime.weights.store import WeightStore


@dataclass(frozen=True)
class BackEnd:
    open: Callable[[Options], object]  # refuses a device that is missing, before any slow work
    build: Callable[[Graph, WeightStore, Options], Executable]  # takes an optimised graph
    is_numbered: bool = False  # whether there may be several, as in "cuda:1"
    runs_in_slices: bool = False  # whether a large batch gains from that


def _build_for_cpu(graph: Graph, store: WeightStore, options: Options) -> Executable:
    return CpuExecutable(graph, store, chosen_target(), options, cached_kernel)


def _build_for_cuda(graph: Graph, store: WeightStore, options: Options) -> Executable:
    device = open_device(options.device, options.mesh)
    from tilecast.backends.cuda.executable import CudaExecutable  # Triton is an extra

    return CudaExecutable(graph, store, device, options)


BACK_ENDS = {
    "cpu": BackEnd(lambda _: chosen_target(), _build_for_cpu, runs_in_slices=True),
    "cuda": BackEnd(lambda it: open_device(it.device, it.mesh), _build_for_cuda, is_numbered=True),
}


def back_end_of(options: Options) -> BackEnd:
    named = re.fullmatch(r"(\w+)(:[0-9]{1,4})?", options.device)
    back_end = BACK_ENDS.get(named[1]) if named else None
    if not named or not back_end or (named[2] and not back_end.is_numbered):
        fix = f"use {' or '.join(map(repr, BACK_ENDS))}"
        raise OptionError(f"device is {options.device!r}", fix=fix)
    return back_end
