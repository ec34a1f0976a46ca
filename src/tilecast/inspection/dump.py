"""The folder that TILECAST_DUMP names: one compile's IR after each pass, and its kernels."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import indent

from tilecast.errors import FileError
from tilecast.ir.graph import Graph
from tilecast.ir.printer import format_graph, summarise
from tilecast.ir.structure import structure_of

VARIABLE = "TILECAST_DUMP"

_COMMENT_MARKS = {".ll": ";", ".py": "#"}
_LONGEST_NAME = 60  # characters of a kernel's work that name its file


class Dump:
    """The subfolder of one compile. Files are numbered in the order written."""

    def __init__(self, root: str) -> None:
        with _writing(root):
            self.folder = _claim_subfolder(Path(os.path.abspath(os.path.expanduser(root))))
        self._graph_numbers = itertools.count()
        self._kernel_numbers: dict[str, int] = {}  # by structure

    def write_graph(
        self, name: str, graph: Graph, recipes: Mapping[str, Graph], rules: Mapping[str, int]
    ) -> None:
        """`rules` counts how often each rewrite rule fired on the way to this graph."""
        header = "".join(f"# {rule} fired {count}x\n" for rule, count in rules.items())
        parts = [header + format_graph(graph)]
        parts += (f"# recipe of {label}\n{format_graph(it)}" for label, it in recipes.items())
        self._write(f"{next(self._graph_numbers):02}-{name}.ir", "\n\n".join(parts) + "\n")

    def has_kernel(self, body: Graph) -> bool:
        return structure_of(body) in self._kernel_numbers

    def write_kernel(self, body: Graph, suffix: str, code: str) -> None:
        """The code, under a comment with the IR that it was generated from."""
        number = self._kernel_numbers.setdefault(structure_of(body), len(self._kernel_numbers))
        name = re.sub(r"\W+", "-", summarise(body))[:_LONGEST_NAME]
        header = indent(format_graph(body), f"{_COMMENT_MARKS[suffix]} ")
        self._write(f"kernels/{number:02}-{name}{suffix}", f"{header}\n\n{code}")

    def write_routine(self, name: str, code: str) -> None:
        """The LLVM text of a function that kernels call, such as a microkernel."""
        self._write(f"kernels/{name}.ll", code)

    def _write(self, name: str, text: str) -> None:
        path = self.folder / name
        with _writing(path):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8", errors="backslashreplace")


def requested_dump() -> Dump | None:
    """A new subfolder, if the variable is set."""
    root = os.environ.get(VARIABLE)
    return Dump(root) if root else None


def _claim_subfolder(root: Path) -> Path:
    """The next free number. Only one `mkdir` of a name succeeds, so nobody needs a lock."""
    root.mkdir(parents=True, exist_ok=True)
    taken = (re.fullmatch(r"compile-([0-9]+)", name) for name in os.listdir(root))
    number = max((int(match[1]) for match in taken if match), default=0)
    while True:
        number += 1
        folder = root / f"compile-{number:03}"
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot write to {path} ({error.strerror})"
        fix = "name a folder that you may write to, or unset the variable"
        raise FileError(problem, at=VARIABLE, fix=fix) from None
