"""The devices as they were placed when a run began, and the thread that takes inputs through."""

import math
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilecast.compat.pybuda.config import _get_global_compiler_config
from tilecast.compat.pybuda.device import Device
from tilecast.compat.pybuda.inputs import Inputs
from tilecast.compat.pybuda.placeable import Placeable
from tilecast.compat.pybuda.tensor import Tensor
from tilecast.compat.pybuda.verification import VerifyConfig
from tilecast.compat.refusals import LOG, Misuse, log_ignored
from tilecast.runtime.concurrency import PerProcess


class OutputQueue(queue.Queue[Any]):
    """A set of inputs that failed raises its error where its outputs would have come."""

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        outputs = super().get(block, timeout)
        if isinstance(outputs, Exception):
            raise outputs
        return outputs


def placement_of(devices: Sequence[Device]) -> list[tuple[Device, list[Placeable]]]:
    return [(device, [*device.modules]) for device in devices if device.modules]


class Pipeline(PerProcess):
    """The thread gets a set of inputs only when there is one, so it never holds up the exit."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.placement = placement_of(devices)
        if not self.placement:
            raise Misuse("no module is placed on any device", fix="call a device's place_module")
        self.first = self.placement[0][0]
        self.outputs: Any = OutputQueue()
        self.taps: Sequence[Any] = ()  # queues that get the outputs of the first stages too
        self.verify_cfg: VerifyConfig | None = None  # for the next set of inputs
        self.error: Exception | None = None
        self._stages = [device._stage() for device, _ in self.placement]
        self._wanted: float = 0
        self._is_compiled = False
        super().__init__()
        hints = _get_global_compiler_config()._hints()
        for device, _ in self.placement:
            hints |= device._hints()
        log_ignored("pybuda", hints)

    def reset(self) -> None:
        self._thread = ThreadPoolExecutor(1, "tilecast-pybuda")

    def compile(self, samples: Inputs) -> None:
        """Each stage needs the outputs of the one before as its example."""
        if not self._is_compiled:
            self.outputs_for(samples)

    def run(self, count: int, is_sequential: bool) -> None:
        """Take so many sets of inputs, now or as they come, or with 0 all until `close`."""
        if not isinstance(count, int) or count < 0:
            raise Misuse(f"input_count is {count!r}", fix="give a whole number")
        if is_sequential and not 0 < count <= len(self.first._queued):
            problem = f"input_count is {count}, and {len(self.first._queued)} sets were pushed"
            raise Misuse(problem, at=self.first, fix="a sequential run cannot wait for inputs")
        self._wanted += count or math.inf
        self.first._on_push = self.advance
        self.advance()
        if is_sequential:
            self.sync()

    def advance(self) -> None:
        """The first set runs on the caller's thread, where a failure to compile belongs."""
        while self._wanted and self.first._queued:
            inputs, remaining = self.first._queued.popleft(), self._wanted - 1
            self._wanted = 0  # a failure here ends the run
            if self._is_compiled:
                self._thread.submit(self._deliver, inputs, self.outputs)
            else:
                self.outputs.put(self.outputs_for(inputs, self.taps))
            self._wanted = remaining

    def sync(self) -> None:
        self._thread.submit(lambda: None).result()

    def close(self) -> None:
        self.first._on_push = None
        self._thread.shutdown()

    def outputs_for(self, inputs: Inputs, taps: Sequence[Any] = ()) -> list[Tensor]:
        verify_cfg, self.verify_cfg = self.verify_cfg, None
        for at, stage in enumerate(self._stages):
            inputs = stage(inputs, verify_cfg)
            if at < len(taps):
                taps[at].put([Tensor(value.clone()) for value in inputs])
        self._is_compiled = True
        return [*map(Tensor, inputs)]

    def _deliver(self, inputs: Inputs, outputs: Any) -> None:
        try:
            outputs.put(self.outputs_for(inputs, self.taps))
        except Exception as error:
            LOG.error("pybuda: %s", error)
            self.error = error
            outputs.put(error)
