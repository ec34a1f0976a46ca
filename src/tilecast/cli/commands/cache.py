"""Show the cache of kernels and converted weights, or clear it."""

import argparse

from tilecast.cli.output import show
from tilecast.errors import FileError
from tilecast.runtime.cache import size_limit, trim, usage
from tilecast.runtime.machine import cache_folder
from tilecast.runtime.memory import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["show", "clear"], default="show", help="default: show"
    )


def run(options: argparse.Namespace) -> None:
    if options.action == "clear" and trim(0) < 0:
        raise FileError("some entries cannot be removed", at=cache_folder())
    show(f"folder   {cache_folder()}")
    print(f"limit    {format_bytes(size_limit())}")
    for kind, sizes in usage().items():
        print(f"{kind:8} {len(sizes):,} in {format_bytes(sum(sizes))}")
