"""Flags that several commands share, and the types of their values."""

import argparse
import math
import sys
from collections.abc import Iterable
from typing import Any

from tilecast.errors import OptionError
from tilecast.hub.checkpoint import KEYWORDS
from tilecast.runtime.options import PRECISIONS

CHECKPOINT_FLAGS = tuple(f"--{name.replace('_', '-')}" for name in (*KEYWORDS, "onnx_file"))
SAMPLING_FLAGS = "--temperature", "--top-k", "--top-p", "--seed", "--stop"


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
    add(
        "--precision",
        choices=PRECISIONS,
        help="default: float32, 16bit if quantised, or a .tcast file's own",
    )
    add(
        "--skip-padding",
        action=argparse.BooleanOptionalAction,
        help="do no work at masked positions; default: off, or as a .tcast file was saved",
    )
    add("--threads", type=count, metavar="N", help="default: the cores that may be used")


def options_of(namespace: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `tilecast.compile` or `tilecast.load`: only the flags given."""
    return _given(namespace, ["device", "precision", "skip_padding", "threads"])


def add_checkpoint(parser: argparse.ArgumentParser, with_onnx: bool = False) -> None:
    add = parser.add_argument_group("where a Hugging Face model is").add_argument
    add("--revision", metavar="NAME", help="a branch, tag or commit")
    add("--token", metavar="TOKEN", help="for a private model; default: that of `hf auth login`")
    add("--subfolder", metavar="PATH", help="within the repository or folder")
    add("--gguf-file", metavar="NAME", help="a GGUF file in the repository or folder, to use alone")
    if with_onnx:
        add("--onnx-file", metavar="NAME", help="an encoder's ONNX file there, to use as the model")
    else:
        parser.set_defaults(onnx_file=None)
    add("--cache-dir", metavar="FOLDER", help="for downloads; default: the hub's own cache")
    add("--local-files-only", action="store_true", default=None, help="download nothing")
    add("--trust-remote-code", action="store_true", default=None, help="run the model's own code")


def checkpoint_of(namespace: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for a `Checkpoint`: only the flags given."""
    return _given(namespace, KEYWORDS)


def add_sampling(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--temperature", type=amount, metavar="T", help="0 is greedy; default: the model's own")
    add("--top-k", type=count, metavar="N", help="sample among the N likeliest tokens")
    add("--top-p", type=amount, metavar="P", help="sample among those that make up this share")
    add("--seed", type=int, metavar="N", help="to sample the same text again")
    add("--stop", action="append", metavar="TEXT", help="end before this; may be repeated")


def sampling_of(namespace: argparse.Namespace) -> dict[str, Any]:
    """Settings of a generation: only the flags given."""
    return _given(namespace, map(_name_of, SAMPLING_FLAGS))


def refuse_flags(options: argparse.Namespace, flags: Iterable[str], purpose: str) -> None:
    """None of these may be given, since they would have no effect."""
    for flag in flags:
        if getattr(options, _name_of(flag)) != options.default_of(_name_of(flag)):
            raise OptionError(f"{flag} is only for {purpose}")


def _name_of(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _given(namespace: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(namespace, name)) is not None}
