"""The targets and the requirements for machines that are not this one."""

import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tilecast.cli.main import main

ROOT = Path(__file__).parents[1]


def make_test_gpu(folder, in_pytest):
    """With a Python that only prints its arguments. Gives the status, and each log's text."""
    python, results = folder / "python", folder / "results"
    python.write_text(f'#!/bin/sh\necho "$@"\nif [ "$2" = pytest ]; then {in_pytest}; fi\n')
    python.chmod(0o755)
    settings = f"PYTHON={python}", f"GPU_RESULTS={results}", f"GPU_WHEELS={folder}", "GPU_SECONDS=2"
    done = subprocess.run(["make", "test-gpu", *settings], cwd=ROOT, capture_output=True)
    return done.returncode, {path.stem: path.read_text() for path in results.iterdir()}


@pytest.mark.posix
@pytest.mark.parametrize("in_pytest", ["exit 1", "exec sleep 600"], ids=["fails", "hangs"])
def test_the_gpus_benchmarks_run_whatever_its_suite_does(tmp_path, in_pytest, monkeypatch, capsys):
    status, logs = make_test_gpu(tmp_path, in_pytest)
    assert status != 0 and logs.keys() == {"suite", "bert", "others", "tuned"}
    monkeypatch.chdir(ROOT)
    for part, entry in ("bert", "BERT_LARGE"), ("others", "RESNET50"), ("tuned", "BERT_LARGE"):
        assert "--peer torch.compile" in logs[part]
        assert not main([*shlex.split(logs[part].removeprefix("-m tilecast")), "--list"])
        assert entry in capsys.readouterr().out


def packages_of(extra, platform):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for requirement in map(Requirement, extras[extra]):
        if not requirement.marker or requirement.marker.evaluate(platform):
            yield requirement.name
            for inner in requirement.extras if requirement.name == "tilecast" else ():
                yield from packages_of(inner, platform)


@pytest.mark.parametrize(
    ("system", "machine", "has_triton"),
    [("linux", "x86_64", True), ("darwin", "arm64", False), ("win32", "AMD64", False)],
)
def test_the_dev_extra_asks_for_triton_only_where_it_exists(system, machine, has_triton):
    packages = {*packages_of("dev", {"sys_platform": system, "platform_machine": machine})}
    assert "torch" in packages and ("triton" in packages) == has_triton
