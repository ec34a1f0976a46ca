"""Flags that several commands share, and the types of their values."""

import argparse
import math
import sys
from collections.abc import Iterable
from typing import Any

from tilecast.errors import OptionError
from tilecast.runtime.options import PRECISIONS


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return min(int(text), sys.maxsize)  # as good as endless, and native code can take it


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("as for tilecast.compile").add_argument
    add("--device", help="cpu, cuda or one GPU such as cuda:1; default: cpu")
    add("--precision", choices=PRECISIONS, help="default: float32, or a .tcast file's own")
    add(
        "--skip-padding",
        action=argparse.BooleanOptionalAction,
        help="do no work at masked positions; default: off, or as a .tcast file was saved",
    )
    add("--threads", type=count, metavar="N", help="default: the cores that may be used")


def options_of(namespace: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `tilecast.compile` or `tilecast.load`: only the flags given."""
    names = "device", "precision", "skip_padding", "threads"
    return {name: value for name in names if (value := getattr(namespace, name)) is not None}


def refuse_flags(options: argparse.Namespace, flags: Iterable[str], purpose: str) -> None:
    """None of these may be given, since they would have no effect."""
    for flag in flags:
        name = flag.removeprefix("--").replace("-", "_")
        if getattr(options, name) != options.default_of(name):
            raise OptionError(f"{flag} is only for {purpose}")
