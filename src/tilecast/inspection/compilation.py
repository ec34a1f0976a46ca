"""The record of the compile in progress, and the hooks through which stages and passes add to it.

There is a record only if a dump or the log is wanted. Without one, every hook passes straight on.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec, TypeAlias, TypeVar

from tilecast.inspection.dump import Dump, requested_dump
from tilecast.ir.graph import Graph

LOG = logging.getLogger("tilecast")

PassResult: TypeAlias = Graph | tuple[Graph, Mapping[str, Graph]]  # perhaps with weight recipes

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Graphs = TypeVar("_Graphs", bound=PassResult)


@dataclass
class _Record:
    dump: Dump | None
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by stage
    is_hit: dict[tuple[str, str], bool] = field(default_factory=dict)  # by kind of entry, and key


_record: ContextVar[_Record | None] = ContextVar("record", default=None)
_stage: ContextVar[str | None] = ContextVar("stage", default=None)
# Set while a pass runs, to how often each rule has fired in it.
_fired: ContextVar[Counter[str] | None] = ContextVar("fired", default=None)


@contextmanager
def compilation() -> Iterator[None]:
    """A context manager and a decorator, for one compile. A nested one is part of the outer."""
    if _record.get() or not ((dump := requested_dump()) or LOG.isEnabledFor(logging.INFO)):
        yield
        return
    if dump:
        LOG.info("dumping to %s", dump.folder)
    record, began = _Record(dump), time.perf_counter()
    with _holding(_record, record):
        yield
    stages = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in record.seconds.items())
    LOG.info("compiled in %.3f s: %s", time.perf_counter() - began, stages)
    for kind in dict.fromkeys(kind for kind, _ in record.is_hit):
        found = [is_hit for (own, _), is_hit in record.is_hit.items() if own == kind]
        LOG.info("cache of %s: %d hit, %d missed", kind, sum(found), len(found) - sum(found))


@contextmanager
def stage(name: str) -> Iterator[None]:
    """A context manager and a decorator, whose time is added to a stage. The outermost counts."""
    if (record := _record.get()) is None or _stage.get():
        yield
        return
    began = time.perf_counter()
    with _holding(_stage, name):
        yield
    record.seconds[name] += time.perf_counter() - began


def compiler_pass(function: Callable[_Parameters, _Graphs]) -> Callable[_Parameters, _Graphs]:
    """Mark a function as a pass, whose result is dumped and whose time is logged under its name."""

    @wraps(function)
    def observed(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Graphs:
        return run_pass(function.__name__, lambda: function(*args, **kwargs))

    return observed


def run_pass(name: str, run: Callable[[], _Graphs]) -> _Graphs:
    """A pass inside another, as on the body of a loop, is shown as a part of that one."""
    if (record := _record.get()) is None or _fired.get() is not None:
        return run()
    fired, began = Counter[str](), time.perf_counter()
    with _holding(_fired, fired):
        result = run()
    seconds = time.perf_counter() - began
    graph, recipes = (result, {}) if isinstance(result, Graph) else result
    LOG.debug("%s took %.3f s and left %d nodes", name, seconds, len(graph.nodes))
    if record.dump:
        record.dump.write_graph(name, graph, recipes, fired)
    return result


def count_rules(fired: Mapping[str, int]) -> None:
    """Credit the pass in progress with rewrite rules that fired."""
    if (total := _fired.get()) is not None:
        total.update(fired)


def count_lookup(kind: str, key: str, is_hit: bool) -> None:
    """Only an entry's first lookup counts: layers that share a kernel ask for it again."""
    if record := _record.get():
        record.is_hit.setdefault((kind, key), is_hit)


def current_dump() -> Dump | None:
    record = _record.get()
    return record.dump if record else None


def in_this_compile(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """The function as a part of the compile in progress, on whichever thread it is called."""
    context = copy_context()
    return lambda *args, **kwargs: context.copy().run(function, *args, **kwargs)


@contextmanager
def _holding(variable: ContextVar[_Result | None], value: _Result) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
