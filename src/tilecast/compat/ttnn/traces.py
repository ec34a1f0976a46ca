"""Traces. A replay is one fused program, which reads what its operands hold by then."""

from contextlib import ExitStack
from itertools import count

import tilecast as tc
from tilecast.compat.refusals import Misuse
from tilecast.compat.ttnn.calls import function, require, require_kind
from tilecast.compat.ttnn.device import Capture, MeshDevice, require_open

__all__ = ["begin_trace_capture", "end_trace_capture", "execute_trace", "release_trace"]
__all__ += ["MeshTraceId"]

MeshTraceId = int
_ids = count(1)  # programs test an id for truth


@function
def begin_trace_capture(device: MeshDevice, cq_id: object = 0) -> int:
    require_open(device)
    capture = Capture(next(_ids), ExitStack())
    device._traces[capture.trace_id] = capture.recording.enter_context(tc.trace())
    device._capture = capture
    return capture.trace_id


@function
def end_trace_capture(device: MeshDevice, trace_id: int, cq_id: object = 0) -> None:
    capture = require_open(device)._capture
    if capture is None or capture.trace_id != trace_id:
        raise Misuse(f"trace {trace_id!r} is not being captured")
    device._capture = None
    capture.recording.close()


@function
def execute_trace(
    device: MeshDevice, trace_id: int, cq_id: object = None, blocking: bool = True
) -> None:
    traces = require_open(device)._traces
    require(trace_id in traces, f"{device} has no trace {trace_id!r}, or it was released")
    traces[trace_id]()


@function
def release_trace(device: MeshDevice, trace_id: int) -> None:
    """One that is gone already, as after its device was closed, is no error."""
    require_kind(device, MeshDevice)._traces.pop(trace_id, None)
