import logging
import re
import subprocess
import sys

import pytest
import torch

import tilecast as tc
from tilecast.backends.cpu import kernel_cache
from tilecast.inspection.compilation import compilation
from tilecast.runtime.cache import CacheEntry

X = torch.ones(3, 8)


@pytest.fixture
def model():
    layers = (it for _ in range(3) for it in (torch.nn.Linear(8, 8), torch.nn.Softmax(-1)))
    return torch.nn.Sequential(*layers).eval()


@pytest.fixture
def messages(caplog, tmp_path, monkeypatch):
    """Gives those since it was last asked. The cache starts empty."""
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_cache, "_loaded", {})
    caplog.set_level(logging.INFO, "tilecast")

    def latest():
        found = [record.getMessage() for record in caplog.records if record.name == "tilecast"]
        caplog.clear()
        return found

    return latest


def test_a_compile_reports_its_stages_and_sums_up_its_kernels(model, messages):
    kernels = re.search(r"steps on (\d+) kernels", tc.compile(model, (X,)).explain())[1]
    times, *lookups = messages()
    stages = {name.strip() for name in re.findall(r"([a-z ]+) \d+\.\d+ s", times)}
    assert stages == {"compiled in", "capture", "optimise", "lower", "generate", "prepare weights"}
    assert f"cache of kernels: 0 hit, {kernels} missed" in lookups
    tc.compile(model, (X,))
    assert f"cache of kernels: {kernels} hit, 0 missed" in messages()


def test_a_load_reports_its_weights(model, messages, tmp_path):
    tc.compile(model, (X,)).save(tmp_path / "model.tcast")
    messages()
    for expected in r"0 hit, [1-9]\d* missed", r"[1-9]\d* hit, 0 missed":
        tc.load(tmp_path / "model.tcast")
        assert re.search(f"cache of weights: {expected}", "\n".join(messages()))


def test_captured_graphs_are_counted(messages):
    CacheEntry.of("graphs", "kept").write(b"a graph")
    with compilation():
        for key in "kept", "new", "kept":
            CacheEntry.of("graphs", key).read()
    assert messages()[1:] == ["cache of graphs: 1 hit, 1 missed"]


def test_a_new_compile_says_why(messages):
    graph = tc.Graph()
    graph.output("y", tc.ops.exp(graph.input("x")))
    program = tc.compile(graph)
    program(X)
    assert messages()[0].startswith("compiling for a new kind of input")
    program(X)
    assert messages() == []


def test_debug_adds_each_pass(model, messages, caplog):
    caplog.set_level(logging.DEBUG, "tilecast")
    tc.compile(model, (X,))
    assert any(re.fullmatch(r"fuse took \S+ s and left \d+ nodes", line) for line in messages())


def test_logging_is_left_as_it_was():
    script = """
import logging, numpy, tilecast as tc
assert (tc.tensor(numpy.ones(3, "float32")) + 1).numpy().sum() == 6
ours, root = logging.getLogger("tilecast"), logging.root
assert (ours.handlers, ours.level, ours.propagate) == ([], logging.NOTSET, True)
assert (root.handlers, root.level) == ([], logging.WARNING)
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")
