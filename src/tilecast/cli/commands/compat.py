"""Run a Python program that was written for PyBuda, ttnn or torch_atb, as `python` would."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from tilecast.cli.output import complain
from tilecast.compat import install
from tilecast.compat.children import pass_on_to_children
from tilecast.errors import OptionError

_USAGE = "%(prog)s [--device D] [--skip-padding] (script.py | -m module | -c code) [args ...]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = _USAGE
    parser.add_argument(
        "--device", default="cpu", help="cpu, cuda or one GPU such as cuda:1; default: cpu"
    )
    parser.add_argument(
        "--skip-padding", action="store_true", help="do no work at masked positions"
    )
    rest = argparse.REMAINDER
    parser.add_argument("-m", dest="module", nargs=rest, help="run a module, such as pytest")
    parser.add_argument("-c", dest="code", nargs=rest, help="run this source text")
    parser.add_argument("script", nargs=rest, help="a file or a folder, and its arguments")


def run(options: argparse.Namespace) -> None:
    words = [*(options.module or options.code or ()), *options.script]
    if words[:1] == ["--"]:
        del words[0]
    if not words:
        raise OptionError("there is nothing to run", fix="give a script, -m module or -c code")
    install(device=options.device, skip_padding=options.skip_padding)
    pass_on_to_children()
    start = _run_module if options.module else _run_code if options.code else _run_script
    sys.argv = words
    try:
        start(words[0])
    except Exception as error:
        _report(error)
        raise SystemExit(1) from None


def _run_module(name: str) -> None:
    _search_first(os.getcwd())
    if find_spec(name.partition(".")[0]) is None:
        _give_up(f"no module named {name}", status=1)
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_code(source: str) -> None:
    _search_first("")
    sys.argv[0] = "-c"
    _run_as_main(source, "<string>")


def _run_script(name: str) -> None:
    path = Path(name).absolute()
    if pkgutil.get_importer(str(path)) is not None:  # a folder or an archive, with a __main__.py
        _search_first(str(path))
        runpy.run_path(name, run_name="__main__")
        return
    try:
        source = sys.stdin.buffer.read() if name == "-" else path.read_bytes()
    except OSError as error:
        _give_up(f"{name}: {error.strerror}", status=2)
    _search_first(str(path.resolve().parent))
    _run_as_main(source, str(path), __file__=str(path))


def _run_as_main(source: str | bytes, filename: str, **names: str) -> None:
    """Unlike runpy's, this module stays `__main__` for threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(names, __builtins__=builtins)
    exec(compile(source, filename, "exec", dont_inherit=True), vars(main))


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _give_up(problem: str, status: int) -> NoReturn:
    """With the status that `python` has for it."""
    complain(problem)
    raise SystemExit(status)


def _report(error: Exception) -> None:
    """The traceback starts in the user's program."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, runpy.__name__):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)
