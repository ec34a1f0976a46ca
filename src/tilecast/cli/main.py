"""Parses the command line, and turns errors into one line and an exit status."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

import tilecast
from tilecast.cli import bench, cache, compat, compile, info, profile, run, verify

_COMMANDS = {
    "run": run,
    "compile": compile,
    "verify": verify,
    "profile": profile,
    "bench": bench,
    "cache": cache,
    "info": info,
    "compat": compat,
}
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tilecast: {message}; see `{self.prog} --help`\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="tilecast", description=tilecast.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tilecast {tilecast.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    options = parser.parse_args(arguments)
    try:
        _COMMANDS[options.command].run(options)
    except tilecast.Error as error:
        print(f"tilecast: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
