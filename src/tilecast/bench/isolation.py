"""A process for one engine, where its memory, its threads and its crashes meet no other's."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import psutil

from tilecast.errors import Error, ResourceError, first_line
from tilecast.runtime.machine import available_memory
from tilecast.runtime.memory import format_bytes

Held = TypeVar("Held")
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")

# Set before any peer is imported: some report home as they load.
_NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "CI": "true",  # the only switch that OpenVINO had before 2026
    "NNCF_CI": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_RESERVE = 700_000_000  # bytes; with less, the system may soon kill a process of its own choosing
_WATCH_SECONDS = 0.1

_held: list[Any] = []  # in the isolated process


class Isolated(Generic[Held]):
    """Holds a copy of an object. Whatever goes wrong in there is raised as an `Error`."""

    def __init__(
        self, held: Held, environment: Mapping[str, str], log: Path, most_bytes: float | None
    ) -> None:
        context, arguments = multiprocessing.get_context("spawn"), (held, environment, log)
        self._pool = ProcessPoolExecutor(1, context, _start, arguments)
        self._process = psutil.Process(self._pool.submit(os.getpid).result())
        self._most_bytes = most_bytes

    def ask(
        self,
        method: Callable[Concatenate[Held, Arguments], Answer],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Answer:
        try:
            answer = self._pool.submit(_apply, method, args, kwargs)
            while wait([answer], _WATCH_SECONDS).not_done:
                self._check_memory()
            return answer.result()
        except BrokenProcessPool:
            raise Error("its process crashed, or was killed") from None
        except KeyboardInterrupt:
            self.kill()
            raise

    def close(self) -> None:
        self._pool.shutdown()

    def kill(self) -> None:
        """With the compilers that it has started."""
        with suppress(psutil.NoSuchProcess):
            for process in (*self._process.children(recursive=True), self._process):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def _check_memory(self) -> None:
        problem = "the machine ran out of memory" if available_memory() < _RESERVE else ""
        with suppress(psutil.NoSuchProcess):
            if self._most_bytes is not None and self._process.memory_info().rss > self._most_bytes:
                problem = f"it needs more than {format_bytes(self._most_bytes)} of memory"
        if problem:
            self.kill()
            raise ResourceError(problem)


def _start(held: Any, environment: Mapping[str, str], log: Path) -> None:
    os.environ.update(_NO_TELEMETRY, **environment)
    with log.open("a") as file:  # keeps an engine's chatter off the report
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    _held.append(held)


def _end_with_the_parent() -> None:
    """If that is killed, nothing else would free this process's memory."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _apply(method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Other libraries' errors may not survive being pickled."""
    try:
        return method(_held[0], *args, **kwargs)
    except Error:
        raise
    except (Exception, SystemExit) as error:
        is_memory = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
        raise (ResourceError if is_memory else Error)(first_line(error)) from None
