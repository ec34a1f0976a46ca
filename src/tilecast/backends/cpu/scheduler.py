"""The native code of the thread pool.

The calling thread leads: for each command it deals the tasks out in equal ranges, works, and
waits until all are done. A worker takes from the front of its own range and then from the back
of the others', so a slow or absent one delays nobody beyond the task that it holds.

A worker reports its tasks only when it finds no more. Until then the command cannot change, so
whatever it reads after its first claim belongs to that command.

Flushing subnormals to zero is a setting of each thread, which a new thread inherits. All work in
IEEE's mode, so that a result never depends on who ran a task.
"""

from tilecast.backends.cpu import abi
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.backends.cpu.targets import PORTABLE
from tilecast.ir.dtypes import I64
from tilecast.runtime.system import WAITING

# The pool's state in words. What different threads write lies on different cache lines.
_KERNEL, _SLOTS, _TABLE, _TASKS, _GRAIN, _WIDTH = range(6)
PAUSE, _DONE = 8, 16
SEATS = 32
# Each worker's seat. The C library's mutex and condition take at most 64 bytes each.
_RANGE, _ASLEEP, MUTEX, CONDITION = 0, 1, 16, 24
SEAT_WORDS = 32

_MOST_CLAIMS = 1 << 20  # beyond this, a claim covers several tasks
_FRONT = (1 << 32) - 1  # a range is back << 32 | front
_SPINS = 10_000  # a fraction of a millisecond


def leader_routine() -> Code:
    """lead(pool, commands, count, table, width, first) runs the commands from `first` on.

    It gives the one that stopped it, or `count`. On PAUSE it gives the complement of the next.
    """
    k = Code(PORTABLE, "lead", 6)
    pool, commands, table = (Ptr.at(k.parameters[at], I64) for at in (0, 1, 3))
    count, width, first = (k.parameters[at] for at in (2, 4, 5))
    upcoming, callers_mode = k.variable(first), k.swap_float_mode()
    with k.repeat() as leave_if:
        number = upcoming.value
        leave_if((number < 0) | (number >= count))
        may_pause = (width > 1) & number.differs(first)
        with k.when(may_pause & (pool + PAUSE).atomic_load().differs(0), likely=False):
            k.swap_float_mode(callers_mode)
            k.give(-1 - number)
        with k.when(table[abi.SKIPPED].differs(0), likely=False):  # workers share this line
            table[abi.SKIPPED] = 0
        kernel, slots = commands[2 * number], commands[2 * number + 1]
        tasks = k.call(kernel, table, slots, -1, 0)
        is_shared = (tasks > 1) & (width > 1)
        with k.when(~is_shared), k.loop(0, tasks) as task, k.when(_is_wanted(table)):
            k.call(kernel, table, slots, task, 0)
        with k.when(is_shared):
            grain = (tasks + (_MOST_CLAIMS - 1)) // _MOST_CLAIMS
            pool[_KERNEL], pool[_SLOTS], pool[_TABLE] = kernel, slots, table.address
            pool[_TASKS], pool[_GRAIN], pool[_WIDTH], pool[_DONE] = tasks, grain, width, 0
            claims = (tasks + grain - 1) // grain
            _deal(k, pool, claims, width)
            _work(k, pool, k.constant(0), k.constant(0))
            _await_all(k, pool, claims)
        has_failed = (table + abi.STATUS).atomic_load().differs(abi.RUNNING)
        with k.when(has_failed | ~_is_wanted(table)):
            k.swap_float_mode(callers_mode)
            k.give(number)
        upcoming.value = number + 1 + table[abi.SKIPPED]
    k.swap_float_mode(callers_mode)
    k.give(count)
    return k


def worker_routine() -> Code:
    """serve(pool, worker) never returns."""
    k = Code(PORTABLE, "serve", 2)
    pool, worker = Ptr.at(k.parameters[0], I64), k.parameters[1]
    seat = _seat(pool, worker)
    k.swap_float_mode()
    with k.repeat():
        _await_work(k, seat)
        claim = _claim(k, seat, from_front=True)
        with k.when(claim >= 0):
            _run(k, pool, claim, worker)
            _work(k, pool, worker, k.constant(1))
    k.give()
    return k


def _seat(pool: Ptr, worker: Vec) -> Ptr:
    return pool + SEATS + worker * SEAT_WORDS


def _is_wanted(table: Ptr) -> Vec:
    return (table + abi.CANCELLED).atomic_load().equals(0)


def _has_work(span: Vec) -> Vec:
    return (span & _FRONT) < (span >> 32)


def _deal(k: Code, pool: Ptr, claims: Vec, width: Vec) -> None:
    with k.loop(0, width) as worker:
        seat = _seat(pool, worker)
        front, back = ((claims * at + width - 1) // width for at in (worker, worker + 1))
        (seat + _RANGE).atomic("xchg", (back << 32) | front)
        with k.when((front < back) & (seat + _ASLEEP).atomic_load().differs(0)):
            k.call(WAITING.lock, seat + MUTEX)
            (seat + _ASLEEP).atomic("xchg", 0)
            k.call(WAITING.unlock, seat + MUTEX)
            k.call(WAITING.wake, seat + CONDITION)


def _claim(k: Code, seat: Ptr, from_front: Vec | bool) -> Vec:
    """Take one claim from a range. Gives -1 if it is empty."""
    claim = k.variable(-1)
    with k.repeat() as leave_if:
        span = (seat + _RANGE).atomic_load()
        leave_if(~_has_work(span))
        own = k.word(from_front).differs(0)
        won = (seat + _RANGE).compare_and_swap(span, select(own, span + 1, span - (1 << 32)))
        claim.value = select(won, select(own, span & _FRONT, (span >> 32) - 1), -1)
        leave_if(won)
    return claim.value


def _run(k: Code, pool: Ptr, claim: Vec, worker: Vec) -> None:
    first = claim * pool[_GRAIN]
    with (
        k.when(_is_wanted(Ptr.at(pool[_TABLE], I64))),
        k.loop(first, pool[_TASKS].minimum(first + pool[_GRAIN])) as task,
    ):
        k.call(pool[_KERNEL], pool[_TABLE], pool[_SLOTS], task, worker)


def _work(k: Code, pool: Ptr, worker: Vec, already_done: Vec) -> None:
    done = k.variable(already_done)
    width = pool[_WIDTH]
    with k.loop(0, width) as distance, k.repeat() as leave_if:
        claim = _claim(k, _seat(pool, (worker + distance) % width), distance.equals(0))
        leave_if(claim < 0)
        _run(k, pool, claim, worker)
        done.value += 1
    (pool + _DONE).atomic("add", done.value)


def _await_all(k: Code, pool: Ptr, claims: Vec) -> None:
    spins = k.variable(0)
    with k.repeat() as leave_if:
        leave_if((pool + _DONE).atomic_load().equals(claims))
        k.pause()
        spins.value += 1
        with k.when(spins.value > _SPINS):  # the worker may be waiting for this very core
            k.call(WAITING.give_way)


def _await_work(k: Code, seat: Ptr) -> None:
    """Spin briefly, then sleep. Each side sets its own word before it reads the other's."""
    spins = k.variable(0)
    with k.repeat() as leave_if:
        leave_if(_has_work((seat + _RANGE).atomic_load()))
        k.pause()
        spins.value += 1
        with k.when(spins.value > _SPINS):
            k.call(WAITING.lock, seat + MUTEX)
            (seat + _ASLEEP).atomic("xchg", 1)
            with k.repeat() as wake_if:
                wake_if(_has_work((seat + _RANGE).atomic_load()))
                wake_if((seat + _ASLEEP).atomic_load().equals(0))
                k.call(WAITING.sleep, seat + CONDITION, seat + MUTEX, *WAITING.for_ever)
            (seat + _ASLEEP).atomic("xchg", 0)
            k.call(WAITING.unlock, seat + MUTEX)
            spins.value = k.constant(0)
