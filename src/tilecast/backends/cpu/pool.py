"""The process's one thread pool, which runs command lists with the GIL released."""

import ctypes
import threading
from functools import cache, partial
from typing import Any

from tilecast.backends.cpu import jit, scheduler
from tilecast.errors import ResourceError
from tilecast.ir.dtypes import I64
from tilecast.runtime.affinity import unbind
from tilecast.runtime.concurrency import run_to_the_end
from tilecast.runtime.memory import address_of, allocate
from tilecast.runtime.options import MOST_THREADS
from tilecast.runtime.reentry import is_within
from tilecast.runtime.system import at_fork, initialise_waiting

_WORK_OF_A_PAUSE = 10_000_000  # multiply-adds; a fraction of a millisecond


class Pool:
    def __init__(self) -> None:
        self._lead, self._serve = _routines()
        words = scheduler.SEATS + MOST_THREADS * scheduler.SEAT_WORDS
        self._state = allocate(words * I64.itemsize).view(I64)
        self._state.fill(0)
        self._address = self._state.ctypes.data
        self._width = 1
        # A call holds the first from start to end, and the last while it leads the workers.
        self._in_order, self._cutting_in, self._leading = (threading.Lock() for _ in range(3))
        self._allowance = 0  # of work that may still cut in on the call in progress

    def run(self, commands: int, count: int, table: int, threads: int, work: int) -> int:
        """Run `count` commands, given by address. Gives the number that succeeded.

        Calls take turns, but one of far less `work` cuts in between two commands of a long one.
        All that do so add up to less than the long one's own work.
        """
        is_taken = self._in_order.locked() or self._cutting_in.locked()
        if threads == 1 or (is_taken and is_within(self, Pool.run)):  # as in a signal handler
            return self._lead(self._address, commands, count, table, 1, 0)
        if 2 * (work + _WORK_OF_A_PAUSE) < self._allowance:
            with self._cutting_in:
                self._allowance -= work + _WORK_OF_A_PAUSE
                self._state[scheduler.PAUSE] = 1
                with self._leading:
                    self._state[scheduler.PAUSE] = 0
                    return self._run_from(0, commands, count, table, threads)
        with self._in_order:
            self._allowance, first = work, 0
            while True:
                with self._leading:
                    stopped_at = self._run_from(first, commands, count, table, threads)
                if stopped_at >= 0:
                    self._allowance = 0
                    return stopped_at
                with self._cutting_in:  # wait for that call, which an interrupt may have ended
                    self._state[scheduler.PAUSE], first = 0, ~stopped_at

    def _run_from(self, first: int, commands: int, count: int, table: int, threads: int) -> int:
        if self._width < threads:
            # An interrupt between starting a worker and counting it would put two in one seat.
            run_to_the_end(partial(self._widen, threads))
        return self._lead(self._address, commands, count, table, threads, first)

    def _widen(self, threads: int) -> None:
        while self._width < threads:
            self._add_worker()

    def _add_worker(self) -> None:
        seat = self._state[scheduler.SEATS + self._width * scheduler.SEAT_WORDS :]
        lock, condition = seat[scheduler.MUTEX :], seat[scheduler.CONDITION :]
        initialise_waiting(address_of(lock), address_of(condition))
        name = f"tilecast-{self._width}"
        worker = threading.Thread(target=self._work, args=[self._width], name=name, daemon=True)
        try:
            worker.start()
        except RuntimeError as error:
            problem = f"cannot start thread {self._width + 1}: {error}"
            raise ResourceError(problem, fix="ask for fewer threads") from None
        self._width += 1
        unbind(worker)

    def _work(self, number: int) -> None:
        self._serve(self._address, number)  # this frame keeps the state alive for good


@cache
def _routines() -> tuple[Any, Any]:
    routines = scheduler.leader_routine(), scheduler.worker_routine()
    lead, serve = (
        ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(it.parameters))(jit.load(it))
        for it in routines
    )
    return lead, serve


_pools: list[Pool] = []
at_fork(after_in_child=_pools.clear)  # a child has none of the threads


def shared_pool() -> Pool:
    if not _pools:
        with jit.lock:
            if not _pools:
                _pools.append(Pool())
    return _pools[0]
