"""Records queued work as a CUDA graph.

This calls CUDA itself. Torch's `CUDAGraph` takes over the process's random generator while it
records, so other threads cannot draw numbers, and after a failure nobody ever can again.
"""

import weakref
from contextlib import suppress
from typing import Any

import torch
from cuda.bindings import runtime as cudart

from tilecast.backends.cuda.device import Work


class GraphRecorder:
    """For the current GPU. One thread at a time may record."""

    def __init__(self) -> None:
        # A stream from torch comes from a shared pool, and would record other threads' work too.
        (self._stream,) = _checked(cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking))
        # Graphs hold addresses in the libraries' workspaces, which must outlast `empty_cache`.
        self._workspaces = torch.cuda.MemPool()

    def record(self, work: Work) -> Work | None:
        """None if CUDA gave the recording up."""
        stream = torch.cuda.ExternalStream(int(self._stream))
        workspaces = torch.cuda.use_mem_pool(self._workspaces)
        with suppress(RuntimeError), torch.cuda.stream(stream), workspaces:
            return self._capture(work)
        return None

    def _capture(self, work: Work) -> Work:
        # The other modes forbid calls that the allocator or a finaliser may make meanwhile.
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeRelaxed
        _checked(cudart.cudaStreamBeginCapture(self._stream, mode))
        try:
            work()
        finally:
            (graph,) = _checked(cudart.cudaStreamEndCapture(self._stream))
        try:
            return _Replay(*_checked(cudart.cudaGraphInstantiate(graph, 0)))
        finally:
            cudart.cudaGraphDestroy(graph)


class _Replay:
    def __init__(self, executable: Any) -> None:
        self._executable = executable
        # CUDA lets a launch that is under way finish first.
        weakref.finalize(self, cudart.cudaGraphExecDestroy, executable).atexit = False

    def __call__(self) -> None:
        _checked(cudart.cudaGraphLaunch(self._executable, torch.cuda.current_stream().cuda_stream))


def _checked(outcome: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each function of CUDA's gives its status, and then its results."""
    if outcome[0] != cudart.cudaError_t.cudaSuccess:
        raise RuntimeError(f"CUDA error: {cudart.cudaGetErrorString(outcome[0])[1].decode()}")
    return outcome[1:]
