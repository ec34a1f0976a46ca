"""Parses the command line, and turns errors into one line and an exit status."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

import tilecast
from tilecast.cli.output import complain
from tilecast.errors import first_line

# Each is a module of `commands`, imported only if it is needed: a start should be quick.
COMMANDS = (
    "run",
    "chat",
    "serve",
    "compile",
    "verify",
    "profile",
    "bench",
    "cache",
    "info",
    "compat",
)
_SIGNALLED = 128  # a shell adds the signal's number to this
_SIGPIPE = 13  # which Windows has no name for


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message}; see `{self.prog} --help`")
        self.exit(2)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = _parser(arguments[:1]).parse_args(arguments or ["--help"])
    try:
        _run(options)
    except tilecast.Error as error:
        complain(error)
        return 1
    except MemoryError as error:  # past a limit that no check in advance can see, as of ulimit
        complain(f"there is not enough memory ({first_line(error)})")
        return 1
    except KeyboardInterrupt:
        return _SIGNALLED + signal.SIGINT
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _drop_unwritable_output()
        return _SIGNALLED + _SIGPIPE
    except OSError as error:  # such as a full disk behind standard output
        complain(error)
        _drop_unwritable_output()
        return 1
    return 0


def _run(options: argparse.Namespace) -> None:
    """Standard output is left alone for `compat`, where it is the user's program's."""
    output = sys.stdout
    if options.command == "compat" or not isinstance(output, io.TextIOWrapper):
        command_named(options.command).run(options)
    else:
        output.reconfigure(errors="backslashreplace")  # its encoding may lack a character
        command_named(options.command).run(options)
        output.flush()


def _drop_unwritable_output() -> None:
    """Python would try again at exit, and print a second error."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def command_named(name: str) -> ModuleType:
    return import_module(f"tilecast.cli.commands.{name}")


def _parser(named: Sequence[str] = ()) -> argparse.ArgumentParser:
    """Flags are never abbreviated, since a later one could make an abbreviation ambiguous."""
    parser = _Parser(prog="tilecast", description=tilecast.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tilecast {tilecast.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in [it for it in named if it in COMMANDS] or COMMANDS:
        command = command_named(name)
        summary = command.__doc__
        own = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        own.set_defaults(default_of=own.get_default)  # for `refuse_flags`
        command.add_arguments(own)
    return parser
