import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tilecast.backends.cpu.targets import chosen_target
from tilecast.cli.main import COMMANDS, _parser, command_named, main

PAGE = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
SERVING = (Path(__file__).parents[2] / "docs" / "serving.md").read_text()


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_each_flag_and_no_other(command):
    parser = argparse.ArgumentParser(add_help=False)
    command_named(command).add_arguments(parser)
    own = SERVING if command == "serve" else section(command)
    rows = [line.split(" | ") for line in own.splitlines() if line.startswith("| `")]
    shared = [line.split(" | ") for line in section("Shared flags").splitlines() if " | " in line]
    rows += [row for row in shared if command in row[1].split(", ")]
    assert flags_in(" ".join(row[0] for row in rows)) == set(parser._option_string_actions)


def test_the_manuals_examples_parse():
    examples = re.findall(r"^tilecast (.*)", PAGE, re.MULTILINE)
    parsed = (_parser().parse_args(shlex.split(it, comments=True)) for it in examples)
    assert {it.command for it in parsed} == set(COMMANDS)


@pytest.mark.parametrize("arguments", [[], *([name, "--help"] for name in COMMANDS)])
def test_help_is_printed(arguments, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    assert capsys.readouterr().out.startswith(" ".join(["usage: tilecast", *arguments[:1]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run m.tcast --chat", "this file takes --input"),
        ("run M.MLIR --function f --chat", "--chat is only for a Hugging Face model"),
        ("run m.tcast --function f", "--function is only for a StableHLO file"),
        ("run model --text a --expected_rtol 0", "--expected_rtol is only for a .tcast"),
        ("run model --text a --batch 2", "--batch is only for --jsonl"),
        ("compile m.mlir -o m.tcast --input 1", "a file needs no example"),
        ("verify m.tcast", "--program m.tcast"),
        ("profile m.mlir --batch 8", "--batch is only for a Hugging Face model"),
        ("profile m.mlir --trace absent/trace.json", "no such folder"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused_before_any_work(arguments, message, capsys):
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_reader_that_leaves_early_ends_the_command_quietly(monkeypatch, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w", buffering=1) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(["info"]) == 141
    assert capsys.readouterr().err == ""


def test_importing_loads_no_extra():
    check = (
        "import sys, tilecast.cli.main; print({'torch', 'transformers', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_info(capsys):
    assert main(["info"]) == 0
    assert f"tile     {chosen_target().name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        ["run"],
        ["profile"],
        ["fly"],
        ["bench", "--rounds", "0"],
        ["bench", "--round", "1"],
        ["verify", "m", "--tolerance", "nan"],
    ],
)
def test_bad_flags_give_one_line(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_running_out_of_memory_gives_one_line(monkeypatch, capsys):
    monkeypatch.setattr("tilecast.cli.commands.info.run", lambda _: bytes(1 << 60))
    assert main(["info"]) == 1
    assert capsys.readouterr().err.startswith("tilecast: there is not enough memory")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_gives_one_line(monkeypatch, capsys):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main(["info"]) == 1
    assert capsys.readouterr().err == "tilecast: [Errno 28] No space left on device\n"
