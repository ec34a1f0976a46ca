"""Flags and output that several commands share."""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from tilecast.runtime.options import PRECISIONS


def console(stderr: bool = False) -> Console:
    """Prints names and answers as they are, and gives a pipe lines of any length."""
    plain = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 1000
    return plain


@contextmanager
def stage(doing: str, done: str) -> Iterator[None]:
    """A spinner while the block runs, and then a line with its time. Both go to stderr."""
    progress, began = console(stderr=True), time.perf_counter()
    with progress.status(Text(doing)):
        yield
    progress.print(f"{done} in {time.perf_counter() - began:.2f} s", style="dim")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=count, help="default: the cores that may be used")


def add_options(parser: argparse.ArgumentParser) -> None:
    """The flags that stand for options of `tilecast.compile`, `--threads` among them."""
    parser.add_argument("--device", help="cpu, cuda or one GPU such as cuda:1; default: cpu")
    parser.add_argument("--precision", choices=PRECISIONS, help="default: float32")
    parser.add_argument(
        "--skip-padding",
        action=argparse.BooleanOptionalAction,
        help="do no work at masked positions",
    )
    add_threads(parser)


def options_of(namespace: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `tilecast.compile` or `tilecast.load`: only the flags given."""
    flags = {
        name: getattr(namespace, name)
        for name in ("device", "precision", "skip_padding", "threads")
    }
    return {name: value for name, value in flags.items() if value is not None}
