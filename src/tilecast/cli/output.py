"""Results go to standard output, and progress to standard error."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tilecast.errors import FileError


def console(stderr: bool = False) -> Console:
    """Prints names and answers as they are, and gives a pipe lines of any length."""
    plain = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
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
    if os.path.exists(path) and not os.path.isfile(path):
        raise FileError("this is not a file", at=path, fix="give the name of a file")
    if not os.access(path.parent, os.W_OK):
        raise FileError("cannot write the file: the folder is read-only", at=path)
