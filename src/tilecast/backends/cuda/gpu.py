"""All that only a real GPU can run: launches, streams, events, CUDA graphs and cuDNN."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
import triton

from tilecast.backends.cuda.device import Device, Fetch, Launcher, Work, out_of_memory
from tilecast.backends.cuda.jit import compile_variant, constants_of
from tilecast.backends.cuda.kernels.library import Variant
from tilecast.backends.cuda.recording import GraphRecorder
from tilecast.errors import ResourceError, first_line
from tilecast.ir import ops
from tilecast.ir.dtypes import U8
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.memory import format_bytes

_OLDEST = 80  # Ampere, the first with bfloat16
_HEAD_START = 500_000  # cycles, in which the host queues a step that is to be timed


class Gpu(Device):
    """Work goes on the caller's current stream, as torch's own does."""

    probe_size = 8192

    def __init__(self, index: int) -> None:
        super().__init__()
        facts = torch.cuda.get_device_properties(index)
        self.place, self._capacity = torch.device("cuda", index), facts.total_memory
        self._architecture = 10 * facts.major + facts.minor
        self.description = f"{self.place}, {facts.name}"
        if self._architecture < _OLDEST:
            problem = f"{facts.name} has compute capability {facts.major}.{facts.minor}"
            raise ResourceError(problem, fix="use a GPU of 8.0 or later, or device='cpu'")
        with _needing_tools():
            triton.runtime.driver.active.get_current_device()  # builds its own helpers, once
        self._stream = torch.cuda.default_stream(self.place)  # of the latest turn
        with torch.cuda.device(self.place):
            self._recorder = GraphRecorder()

    def allocate(self, size: int) -> torch.Tensor:
        with torch.cuda.stream(torch.cuda.default_stream()):
            block = self.empty([size], U8)
        self._stream.wait_stream(torch.cuda.default_stream())
        return block

    def convolve(
        self, op: ops.Convolution, x: torch.Tensor, filters: torch.Tensor, out: torch.Tensor
    ) -> None:
        """Unlike `conv2d`, this takes its switches as arguments, and writes where it is told."""
        cudnn = torch.backends.cudnn
        geometry = [before for before, _ in op.padding], op.strides, op.dilations, op.groups
        switches = {"benchmark": cudnn.benchmark, "deterministic": cudnn.deterministic}
        torch.cudnn_convolution(x, filters, *geometry, **switches, allow_tf32=False, out=out)

    def record(self, work: Work) -> Work | None:
        return self._recorder.record(work)

    def fetch(self, words: torch.Tensor) -> Fetch:
        copy = torch.empty(words.shape, dtype=words.dtype, device="cpu", pin_memory=True)
        copy.copy_(words, non_blocking=True)
        copied = torch.cuda.Event()
        copied.record()

        def wait() -> list[list[int]]:
            copied.synchronize()
            return copy.tolist()

        return wait

    def seconds(self, work: Work) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(_HEAD_START)
        start.record()
        work()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    def drain(self) -> None:
        self._stream.synchronize()

    def _require(self, size: int) -> None:
        if size > self._capacity:
            has = format_bytes(self._capacity)
            raise out_of_memory(f"{format_bytes(size)} are needed, and the GPU has {has}")

    def _load(self, variants: Sequence[Variant]) -> list[Launcher]:
        """In threads, since ptxas and the C compiler are processes of their own."""
        if not variants:
            return []
        with ThreadPoolExecutor(usable_cores()) as helpers:
            return list(helpers.map(self._launcher, variants))

    def _launcher(self, variant: Variant) -> Launcher:
        with _needing_tools(), torch.cuda.device(self.place):
            kernel = compile_variant(variant, self._architecture)
            kernel[1, 1, 1]  # loads it, which may not happen while a graph is captured
        constants = constants_of(variant).values()
        return lambda programs, arguments: kernel[programs, 1, 1](*arguments, *constants)

    @contextmanager
    def _in_order(self) -> Iterator[None]:
        with torch.cuda.device(self.place):
            stream = torch.cuda.current_stream()
            if stream != self._stream:
                stream.wait_stream(self._stream)
                self._stream = stream
            try:
                yield
            finally:
                # Torch reuses freed memory in the order of the stream that it was allocated on,
                # which for weights and the arena is the default one.
                default = torch.cuda.default_stream()
                if stream != default:
                    default.wait_stream(stream)


@contextmanager
def _needing_tools() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        fix = "it needs a C compiler, Python's headers, a writable cache and a recent driver"
        raise ResourceError(f"Triton cannot use the GPU: {first_line(error)}", fix=fix) from error
