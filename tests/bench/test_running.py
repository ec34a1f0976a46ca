import json
import os
import threading
import time
from contextlib import closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from tiny_models import bert_config

import tilecast as tc
from tilecast.bench import runner, store
from tilecast.bench.case import Case, ModuleFile
from tilecast.bench.contestant import Player
from tilecast.bench.engines import PEERS, xla
from tilecast.bench.engines.job import Job
from tilecast.bench.engines.stablehlo import read_entry
from tilecast.bench.isolation import Isolated
from tilecast.bench.results import Results
from tilecast.bench.settings import Settings
from tilecast.bench.workload import Workload

FIXTURE = Path(__file__).parent / "fixtures" / "format1.toml"
DENSE = """\
func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }
func.func @forward(%x: tensor<Nx8xf32>, %w: tensor<8x8xf32>) -> tensor<Nx8xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<Nx8xf32>, tensor<8x8xf32>) -> tensor<Nx8xf32>
  return %y : tensor<Nx8xf32>
}
"""
SQUARE = b"""\
func.func @main(%x: tensor<2xbf16>) -> tensor<2xbf16> {
  %y = stablehlo.multiply %x, %x : tensor<2xbf16>
  return %y : tensor<2xbf16>
}
"""
SCRIPT = """\
import numpy as np

def build(width):
    params = {"kernel": np.arange(width**2.0).reshape(width, width).T, "unused": np.ones(3)}
    return lambda params, x: x @ params["kernel"], params
"""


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
def server(monkeypatch, tmp_path):
    """Serves a module at /1.mlir, half of one at /2.mlir and a web page at /3.mlir."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            bodies = {
                "/1.mlir": SQUARE,
                "/2.mlir": SQUARE[:40],
                "/3.mlir": b"<html>".ljust(len(SQUARE)),
            }
            if self.path not in bodies:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(SQUARE)))
            self.end_headers()
            return self.wfile.write(bodies[self.path])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def saved_entries():
    return Results.read(Path("results.json")).entries


def test_a_file_runs_in_processes_of_its_own_beside_xla(bench, suite):
    status, printed = bench(*suite, "--name", "FILE_BATCH2", "--all", "--peer", "xla")
    (entry,) = saved_entries()
    assert status == 0 and "times as fast as xla float32" in printed
    assert entry.reference == "xla"
    for run in entry.runs:
        assert len(run.seconds) == 2 and run.error < 1e-6 and run.peak_bytes > 0


def test_iree_holds_weights_as_parameters(bench, suite, quick):
    pytest.importorskip("iree.compiler")
    assert bench(*suite, "--name", "script", "--peer", "iree", "--keep", "kept")[0] == 0
    assert [run.error < 1e-6 for run in saved_entries()[0].finished] == [True, True]
    assert len(list(Path("kept").glob("*.vmfb"))) == 1


def test_a_model_in_jax_is_checked_against_transformers(bench, suite, quick):
    peers = "--peer", "xla", "--peer", "torch", "--from-pytorch"
    status, printed = bench(*suite, "--name", "configured", *peers)
    (entry,) = saved_entries()
    assert status == 0 and "times as fast as tilecast-pytorch" in printed
    assert entry.reference == "transformers" and len(entry.finished) == 4
    assert all(run.error < 1e-5 for run in entry.runs)


def test_xla_is_a_peer_for_a_pytorch_model_that_exists_in_jax(bench, quick):
    config = bert_config(num_hidden_layers=1, architectures=["BertForQuestionAnswering"])
    Path("config.json").write_text(json.dumps(config.to_dict()))
    status, printed = bench("config.json", "--length", "9", "--peer", "xla", "--rounds", "1")
    assert status == 0 and "times as fast as xla float32" in printed


def test_batch_sizes_share_one_copy_of_the_weights():
    def export(batch, weight):
        return store.export(lambda w, x: x @ w, weight, [np.ones((batch, 2), "f4")])

    weight = np.arange(4, dtype="f4").reshape(2, 2)
    one, two, other = export(1, weight), export(2, weight), export(1, weight.T)
    assert one.path != two.path and one.weights == two.weights != other.weights
    (product,) = tc.compile(other.path, weights=other.weights)(np.ones((1, 2), "f4"))
    assert product.tolist() == [[1, 5]]


def test_failed_downloads_are_reported_and_the_rest_go_on(bench, quick, server):
    root = f"http://127.0.0.1:{server.server_port}"
    Path("urls.toml").write_text(
        f"""format = 1
        [[family]]
        id = "served"
        name = "URL${{batch_size}}"
        source.url = "{root}/${{batch_size}}.mlir"
        inputs = ["2xbf16"]
        batch_sizes = [4, 3, 2, 1]"""
    )
    for _ in range(2):
        flags = "--suite urls.toml --peer none --rounds 1 --results results.json"
        status, printed = bench(*flags.split())
    absent, page, cut_short, whole = saved_entries()
    assert status == 1 and "3 failed, of 4" in printed
    assert absent.failure == f"{root}/4.mlir: the download failed: 404 Not Found"
    assert "not valid StableHLO" in page.failure
    assert cut_short.failure.startswith(f"{root}/2.mlir: the download failed: IncompleteRead")
    assert whole.finished[0].error == 0
    assert (server.asked.count("/1.mlir"), server.asked.count("/2.mlir")) == (1, 2)


def test_a_wrong_engine_is_no_rival_and_a_wrong_tilecast_fails(bench, suite, quick, monkeypatch):
    def giving(value):
        return lambda *_, **__: lambda *_: [np.full((3, 8), value, "f4")]

    monkeypatch.setitem(PEERS, "xla", replace(PEERS["xla"], set_up=giving(1)))
    status, printed = bench(*suite, "--name", "script", "--peer", "xla")
    assert status == 0 and "xla float32 is outside" in printed and "as fast as" not in printed
    monkeypatch.setattr(tc, "compile", giving(1))
    assert bench(*suite, "--name", "script", "--peer", "none")[0] == 1
    monkeypatch.setattr(tc, "compile", giving(np.nan))
    status, printed = bench(*suite, "--name", "script", "--peer", "none")
    assert status == 1 and "its results are wrong" in printed


def test_results_are_kept_when_a_run_is_interrupted(bench, suite, quick, monkeypatch):
    def interrupt_at_the_script(case, *arguments):
        if case.family == "script":
            raise KeyboardInterrupt
        return runner.run_case(case, *arguments)

    monkeypatch.setattr("tilecast.cli.bench.run_case", interrupt_at_the_script)
    assert bench(*suite, "--name", "FILE_BATCH20", "--name", "script")[0] == 130
    assert [entry.skipped for entry in saved_entries()] == [
        "estimated at 333 s a call; --all runs it"
    ]


def test_an_estimate_follows_the_familys_last_measurement(bench, suite, quick, monkeypatch):
    monkeypatch.setattr(Player, "take_turn", lambda self: 7.0)
    assert bench(*suite, "--name", "file", "--peer", "none")[0] == 0
    assert [entry.skipped[:17] for entry in saved_entries()] == ["", "estimated at 70 s"]


def test_peers_also_run_sorted_sub_batches_of_a_padded_batch(bench, quick, monkeypatch):
    shapes, eager = [], PEERS["torch"].set_up

    def noting_shapes(job):
        shapes.append(job.arrays["input_ids"].shape)
        return eager(job)

    monkeypatch.setitem(PEERS, "torch", replace(PEERS["torch"], set_up=noting_shapes))
    Path("config.json").write_text(json.dumps(bert_config(num_hidden_layers=1).to_dict()))
    flags = "--batch 35 --length 30 --shortest 2 --skip-padding --sub-batch 16 --peer torch"
    status, printed = bench("config.json", *flags.split(), "--results", "results.json")
    assert status == 0 and "as fast as torch float32 sorted" in printed
    assert [rows for rows, _ in shapes] == [35, 16, 16, 3]
    assert shapes[1][1] < shapes[2][1] <= shapes[3][1] <= shapes[0][1] == 30
    assert [run.error < 1e-5 for run in saved_entries()[0].runs] == [True] * 3


def test_a_gpu_has_peers_of_its_own():
    case = Case.of(Workload("any", 1, 8))
    chosen = {*map(str, Settings(1, "cuda", ["16bit"]).contestants(case))}
    modes = "torch", "torch.compile:reduce-overhead", "torch.compile:max-autotune"
    assert chosen == {
        "tilecast 16bit",
        "xla float32",
        "xla tf32",
        *(f"{engine} {precision}" for engine in modes for precision in ("float32", "bfloat16")),
    }


def test_without_a_gpu_nothing_runs(bench, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, printed = bench("--device", "cuda")
    assert status == 1 and "GPU" in printed and printed.count("\n") == 1


def test_xla_can_be_held_to_float32(suite, tmp_path):
    file = ModuleFile(tmp_path / "dense2.mlir", "forward", tmp_path / "dense.safetensors")
    module = read_entry(Job(file, {"x": np.ones((2, 8), "f4")}, tmp_path, 1)).module
    xla.forbid_tf32(module)
    assert module.operation.verify() and "precision = [HIGHEST, HIGHEST]" in str(module)


@pytest.mark.parametrize(
    ("work", "most_bytes", "message"),
    [(os._exit, None, "crashed"), (time.sleep, 1e6, "more than 1.0 MB"), (len, None, "no len")],
)
def test_what_goes_wrong_in_a_process_is_an_error(work, most_bytes, message, tmp_path):
    with (
        closing(Isolated(100, {}, tmp_path / "log", most_bytes)) as process,
        pytest.raises(tc.Error, match=message),
    ):
        process.ask(work)
