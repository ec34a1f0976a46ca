"""Results go to standard output, and progress to standard error. Text stays text on both."""

import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from tilecast.errors import FileError

# What a terminal would obey: control characters but tab and newline, and overrides of the direction
# of writing. Also lone surrogates, which stand for bytes that are not UTF-8 and cannot be printed.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its control characters spelled out, as in a Python string."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def show(result: object) -> None:
    """Print something that may quote names from a file or from the user."""
    print(printable(str(result)))


def show_answer(text: str, end: str = "\n") -> None:
    """Print a model's own text, which a pipe or a file gets unchanged."""
    print(printable(text) if sys.stdout.isatty() else text, end=end, flush=True)


def complain(problem: object) -> None:
    print(printable(f"tilecast: {problem}"), file=sys.stderr)


class _TextConsole(Console):
    """A console that makes everything printable, down to the cells of tables and spinners."""

    def render_str(self, text: str, **settings: Any) -> Text:
        return super().render_str(printable(text), **settings)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        if isinstance(renderable, Text) and _UNPRINTABLE.search(renderable.plain):
            renderable = Text(printable(renderable.plain), renderable.style, end=renderable.end)
        return super().render(renderable, options)


def console(stderr: bool = False) -> Console:
    """Prints names and answers as they are, and gives a pipe lines of any length."""
    plain = _TextConsole(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 1000
    return plain


def note(text: str) -> None:
    console(stderr=True).print(text, style="dim")


@contextmanager
def stage(doing: str, done: str) -> Iterator[None]:
    """A spinner while the block runs, and then a line with its time."""
    began = time.perf_counter()
    with console(stderr=True).status(Text(doing)):
        yield
    note(f"{done} in {time.perf_counter() - began:.2f} s")


def require_writable(path: Path) -> None:
    """Before the slow work, and without touching a file that is there."""
    if not os.path.isdir(path.parent):
        raise FileError("cannot write the file: there is no such folder", at=path)
    try:
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(path.stat().st_mode):
                raise FileError("this is not a file", at=path, fix="give the name of a file")
    except OSError as error:
        raise FileError(f"cannot write the file: {error.strerror}", at=path) from None
    if not os.access(path.parent, os.W_OK):
        raise FileError("cannot write the file: the folder is read-only", at=path)
