"""The errors that a user can cause, and the warning of a compile that may be wrong."""


class Error(Exception):
    """Says where something went wrong, what it was, and how to fix it."""

    def __init__(self, problem: str, *, at: object = "", fix: str = "") -> None:
        self.problem, self.at, self.fix = problem, str(at), fix
        place = f"{self.at}: " if self.at else ""
        super().__init__(place + problem + (f"; {fix}" if fix else ""))


class FileError(Error):
    """A file cannot be read or written, or is damaged, foreign or too new."""


class InputError(Error):
    """A call's arguments, or new weights, are not what the program takes."""


class ModelError(Error):
    """The model cannot be loaded or captured."""


class OptionError(Error):
    """An option has a value that it does not take."""


class ResourceError(Error):
    """The machine lacks the memory, disk space or package that the work needs."""


class ShapeError(Error):
    """An op's operands do not fit together."""


class UnsupportedError(Error):
    """The model or the options need something that tilecast cannot do."""


class MismatchWarning(UserWarning):
    """The graph that was captured does not give what the model gives."""


def first_line(error: BaseException) -> str:
    """Another library's error, short and plain enough to quote inside one of ours."""
    from rich.text import Text  # only an error pays for the import

    lines = Text.from_ansi(str(error)).plain.strip().splitlines()
    return lines[0] if lines else type(error).__name__
