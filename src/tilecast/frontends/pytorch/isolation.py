"""Confines an export to its own thread, as far as torch lets it be."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any
from unittest.mock import patch

from tilecast.frontends.pytorch.internals import export_trace, proxy_tensor
from tilecast.runtime.concurrency import ReentrantMutex

# While torch exports, it tells every thread that it is compiling.
ONE_AT_A_TIME = ReentrantMutex()


def by_thread(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is `ours` on this thread, and `theirs` on any other."""
    thread = threading.get_ident()

    def either(*args: Any, **kwargs: Any) -> Any:
        return (ours if threading.get_ident() == thread else theirs)(*args, **kwargs)

    return either


def on_this_thread(owner: Any, name: str, ours: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Replaces a function of a class or a Python module, for this thread alone."""
    either: Any = by_thread(ours, theirs := getattr(owner, name))
    either.__wrapped__ = theirs  # to a compiled model on another thread, nothing has changed
    return patch.object(owner, name, either)


@contextmanager
def isolated() -> Iterator[None]:
    """Export's logs and warnings are dropped, and other threads' modules are not traced."""
    with ONE_AT_A_TIME.held, ExitStack() as restore:
        restore.enter_context(warnings_ignored())
        is_heard = by_thread(lambda _: False, lambda _: True)
        for handler in _handlers_of_torch():
            handler.addFilter(is_heard)
            restore.callback(handler.removeFilter, is_heard)
        # On failure it prints the partial graph.
        silent = by_thread(lambda *_, **__: None, print)
        restore.enter_context(patch.object(export_trace, "print", silent, create=True))
        restore.enter_context(_others_untraced())
        yield


class _ThisThread:
    """In the place of a filter's pattern, it matches the warnings of one thread."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, _: str) -> bool:
        return threading.get_ident() == self.thread


@contextmanager
def warnings_ignored() -> Iterator[None]:
    """On this thread. `warnings.catch_warnings` would act on them all."""
    filters: Any = warnings.filters
    pattern = _ThisThread()
    filters.insert(0, entry := ("ignore", pattern, Warning, None, 0))
    try:
        yield
    finally:
        pattern.thread = None  # another thread may have copied the list meanwhile
        with suppress(ValueError):
            filters.remove(entry)


def _handlers_of_torch() -> set[logging.Handler]:
    loggers = logging.root.manager.loggerDict.copy()
    own = (it for name, it in loggers.items() if name.partition(".")[0] == "torch")
    return {handler for logger in own for handler in getattr(logger, "handlers", ())}


def _others_untraced() -> AbstractContextManager[Any]:
    """The tracer intercepts each call and attribute of every module in the process."""
    tracer = getattr(proxy_tensor, "_ModuleStackTracer", None)
    if tracer is None:
        return nullcontext()
    plain = proxy_tensor.PythonKeyTracer
    return patch.multiple(
        tracer,
        call_module=by_thread(tracer.call_module, plain.call_module),
        getattr=by_thread(tracer.getattr, plain.getattr),
    )
