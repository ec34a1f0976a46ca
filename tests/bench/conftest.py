from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tilecast.bench import contest, contestant
from tilecast.bench.results import Results
from tilecast.cli.main import main

FIXTURE = Path(__file__).parent / "fixtures" / "format1.toml"
DENSE = """\
func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }
func.func @forward(%x: tensor<Nx8xf32>, %w: tensor<8x8xf32>) -> tensor<Nx8xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<Nx8xf32>, tensor<8x8xf32>) -> tensor<Nx8xf32>
  return %y : tensor<Nx8xf32>
}
"""
SCRIPT = """\
import numpy as np

def build(width):
    params = {"kernel": np.arange(width**2.0).reshape(width, width).T, "unused": np.ones(3)}
    return lambda params, x: x @ params["kernel"], params
"""


class InThisProcess:
    """Stands in for `Isolated`, where a test is not about isolation: imports take seconds."""

    def __init__(self, held, *_):
        self.held = held

    def ask(self, method, *args):
        return method(self.held, *args)

    def close(self):
        pass

    kill = close


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(contest, "Isolated", InThisProcess)
    monkeypatch.setattr(contest, "_SETTLE", 0)
    monkeypatch.setattr(contestant, "_SHORTEST_TURN", 1e-9)
    monkeypatch.setenv("PJRT_NPROC", "1")  # so that the XLA peer's setting is undone


@pytest.fixture
def bench(capsys, tmp_path, monkeypatch):
    """Runs `tilecast bench` in an empty folder, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        threads = [] if "--show" in arguments else ["--threads", "1"]
        capsys.readouterr()
        status = main(["bench", *threads, *map(str, arguments)])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


@pytest.fixture
def suite(tmp_path):
    """The fixture of format 1, beside the files that it names."""
    for batch in (2, 20):
        (tmp_path / f"dense{batch}.mlir").write_text(DENSE.replace("N", str(batch)))
    save_file({"arg1": np.arange(64, dtype="f4").reshape(8, 8)}, tmp_path / "dense.safetensors")
    (tmp_path / "models.py").write_text(SCRIPT)
    (tmp_path / "suite.toml").write_text(FIXTURE.read_text())
    return "--suite", tmp_path / "suite.toml", "--rounds", "2", "--results", "results.json"


@pytest.fixture
def saved_entries(tmp_path):
    return lambda: Results.read(tmp_path / "results.json").entries
