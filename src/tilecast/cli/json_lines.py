"""Answers a JSON Lines file in batches, and prints each line again with its answer."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from rich.progress import Progress

from tilecast.cli.answers import Answers
from tilecast.cli.output import console
from tilecast.errors import Error, FileError, InputError, first_line

LONGEST_LINE = 10_000_000  # characters
_NOT_PLAIN_ASCII = re.compile(r"[^\x00-~]+")


@dataclass(frozen=True)
class _Line:
    place: str
    text: str  # of a JSON object
    record: dict[str, Any]
    end: int  # about how far into the file


def open_lines(path: Path) -> TextIO:
    try:
        return path.open(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise FileError(f"cannot read the file: {error.strerror}", at=path) from None


def answer_lines(file: TextIO, task: Answers, batch_size: int, answer_field: str) -> None:
    """A bad line ends the run, once every line before it has its answer."""
    screen = console(stderr=True)
    with Progress(console=screen, redirect_stdout=os.isatty(1), transient=True) as progress:
        bar = progress.add_task("Answering", total=os.fstat(file.fileno()).st_size or None)
        for batch in _batches(_read(file, task.fields, answer_field), batch_size):
            for line, answer in _answered(batch, task):
                print(_with_field(line.text, answer_field, answer), flush=True)
            progress.update(bar, completed=batch[-1].end)


def dumps(answer: object) -> str:
    return json.dumps(answer, default=lambda number: number.item())  # pipelines give NumPy's


def _is_text(text: str) -> bool:
    """Bytes that are not UTF-8 reach Python as lone surrogates."""
    return text.encode(errors="ignore").decode() == text


def _batches(lines: Iterator[_Line], size: int) -> Iterator[list[_Line]]:
    batch: list[_Line] = []
    try:
        for line in lines:
            batch.append(line)
            if len(batch) == size:
                yield batch
                batch = []
    except InputError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _answered(batch: Sequence[_Line], task: Answers) -> Iterator[tuple[_Line, object]]:
    try:
        answers = task.answer([line.record for line in batch])
    except Error as error:
        if len(batch) == 1:
            problem = f"{error.at}: {error.problem}" if error.at else error.problem
            raise type(error)(problem, at=batch[0].place, fix=error.fix) from None
        for line in batch:  # to find the one at fault
            yield from _answered([line], task)
    else:
        yield from zip(batch, answers, strict=True)


def _with_field(text: str, name: str, value: object) -> str:
    """Adds to the object's own text: writing it anew would round numbers and drop repeated keys."""
    escaped = _NOT_PLAIN_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
    return f"{escaped.removesuffix('}')}, {json.dumps(name)}: {dumps(value)}}}"


def _read(file: TextIO, fields: Sequence[str], answer_field: str) -> Iterator[_Line]:
    end = 0
    for number in count(1):
        if not (text := file.readline(LONGEST_LINE + 1)):
            return
        end += len(text)
        if text.strip():
            place = f"{file.name}, line {number}"
            record = _parse(text, fields, place)
            if answer_field in record:
                problem = f"the line has its own {answer_field!r}, which the answer would replace"
                raise InputError(problem, at=place, fix="give --answer-field another name")
            is_object = text.lstrip().startswith("{")
            yield _Line(place, text.strip() if is_object else json.dumps(record), record, end)


def _parse(text: str, fields: Sequence[str], place: str) -> dict[str, Any]:
    example = f"write each line as {json.dumps(dict.fromkeys(fields, '...'))}"
    if len(text) > LONGEST_LINE:
        raise InputError(f"the line has over {LONGEST_LINE:,} characters", at=place)
    if not _is_text(text) or "\0" in text:
        raise InputError("the line is not UTF-8", at=place, fix="save the file as UTF-8")
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", None) or first_line(error)
        raise InputError(f"this is not JSON ({reason})", at=place, fix=example) from None
    record = {fields[0]: record} if isinstance(record, str) else record
    for field in fields:
        value = record.get(field) if isinstance(record, dict) else None
        if not isinstance(value, str) or not _is_text(value):
            raise InputError(f"the line has no text called {field!r}", at=place, fix=example)
    return record
