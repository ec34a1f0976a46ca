"""Text from a file or from the user never becomes a command to the terminal."""

import io
import json
import sys
from pathlib import Path

import pytest
import torch
from rich.text import Text
from support import as_module

import tilecast as tc
from tilecast.cli.main import main
from tilecast.cli.output import console, show_answer

FIXTURES = Path(__file__).parents[1] / "bench" / "fixtures"
NAME, SHOWN = "a\x1b[2J\x9b\u202eé", r"a\x1b[2J\x9b\u202eé"


@pytest.fixture
def printed(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        main(arguments)
        return "".join(capsys.readouterr())

    return run


def test_names_in_a_suite(printed):
    suite = (FIXTURES / "format1.toml").read_text()
    spelled = json.dumps(NAME)[1:-1]
    Path("suite.toml").write_text(suite.replace("FILE_", spelled).replace("dense", spelled))
    assert printed("bench", "--suite", "suite.toml", "--list").count(SHOWN) == 4


def test_names_in_saved_results(printed):
    results = json.loads((FIXTURES / "format1.json").read_text())
    results["entries"][0]["name"] = results["entries"][0]["runs"][0]["version"] = NAME
    Path("results.json").write_text(json.dumps(results))
    assert printed("bench", "--show", "results.json").count(SHOWN) == 2


def test_names_in_a_program(printed):
    tc.compile(as_module(lambda x: {NAME: -x}), (torch.ones(2),)).save("m.tcast")
    assert SHOWN in printed("run", "m.tcast", "--input=2xf32=1")


def test_an_output_that_takes_only_ascii(monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE", "é")
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["cache"]) == 0
    assert rb"\xe9" in output.detach().getvalue()


def test_names_in_errors(printed, capsys):
    assert rf"{SHOWN}\r\udcff.tcast: cannot read" in printed("run", f"{NAME}\r\udcff.tcast")
    with pytest.raises(SystemExit):
        main(["info", NAME])
    assert SHOWN in capsys.readouterr().err


def test_a_spinner(capsys):
    console().print(console().status(Text(NAME)))
    assert SHOWN in capsys.readouterr().out


@pytest.mark.parametrize("is_terminal", [False, True])
def test_an_answer_is_changed_only_for_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    show_answer(NAME)
    assert capsys.readouterr().out == f"{SHOWN if is_terminal else NAME}\n"
