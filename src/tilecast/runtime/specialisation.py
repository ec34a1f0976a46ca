"""The table of "a program for each kind of input", and of several where one excludes some sizes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from logging import getLogger
from typing import Generic, TypeVar

from tilecast.errors import InputError, ModelError, ShapeError
from tilecast.runtime.concurrency import ReentrantMutex

K = TypeVar("K", bound=Hashable)
P = TypeVar("P")
B = TypeVar("B")

_log = getLogger("tilecast")


class Specialisations(Generic[K, P]):
    """When it is full, what was used least recently goes."""

    def __init__(self, kinds_kept: int = 64, kept_of_a_kind: int = 8) -> None:
        self._kinds_kept, self._kept_of_a_kind = kinds_kept, kept_of_a_kind
        self._by_kind: dict[K, list[P]] = {}  # in each list, the last used comes last
        self._kinds_by_use: dict[K, None] = {}
        self._lock = ReentrantMutex()

    def __iter__(self) -> Iterator[P]:
        """Kind by kind, as they first came."""
        with self._lock.held:
            return iter([program for programs in self._by_kind.values() for program in programs])

    def last_used(self) -> tuple[K, P] | None:
        with self._lock.held:
            kinds = reversed(self._kinds_by_use)
            return next(((kind, self._by_kind[kind][-1]) for kind in kinds), None)

    def choose(
        self, kind: K, bind: Callable[[P], B], compile: Callable[[Sequence[P]], P]
    ) -> tuple[P, B]:
        """A program of that kind which takes the call, and what `bind` gave for it.

        `bind` raises `InputError` for one that does not. `compile` gets those, to make another.
        """
        with self._lock.held:
            programs, refusal = self._by_kind.get(kind, []), None
            for at in reversed(range(len(programs))):
                try:
                    bound = bind(programs[at])
                except InputError as error:
                    refusal = refusal or (error.problem, error.at, error.fix)
                else:
                    return self._used(kind, programs[at]), bound
            program = _compiled(kind, lambda: compile(programs), refusal)
            bound = bind(program)
            return self._used(kind, program), bound

    def _used(self, kind: K, program: P) -> P:
        others = [other for other in self._by_kind.get(kind, []) if other is not program]
        self._by_kind[kind] = [*others, program][-self._kept_of_a_kind :]
        self._kinds_by_use[kind] = self._kinds_by_use.pop(kind, None)
        if len(self._kinds_by_use) > self._kinds_kept:
            oldest = next(iter(self._kinds_by_use))
            del self._kinds_by_use[oldest], self._by_kind[oldest]
        return program


def _compiled(kind: Hashable, compile: Callable[[], P], refusal: tuple[str, str, str] | None) -> P:
    if refusal is None:
        _log.info("compiling for a new kind of input: %.300s", kind)
        return compile()
    problem, at, fix = refusal
    _log.info("compiling for other sizes: %s; %s", problem, fix)
    try:
        return compile()
    except (InputError, ModelError, ShapeError) as error:
        # The model does not take these inputs either, and a program says best why.
        raise InputError(problem, at=at, fix=fix) from error
