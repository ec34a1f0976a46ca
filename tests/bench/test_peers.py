import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_models import bert_config

from tilecast.bench.case import BenchCase, ModuleFile
from tilecast.bench.engines import PEERS, xla
from tilecast.bench.engines.job import Job
from tilecast.bench.engines.stablehlo import read_entry
from tilecast.bench.settings import Settings
from tilecast.bench.workload import Workload


def test_iree_holds_weights_as_parameters(bench, suite, quick, saved_entries):
    pytest.importorskip("iree.compiler")
    assert bench(*suite, "--name", "script", "--peer", "iree", "--keep", "kept")[0] == 0
    assert [run.error < 1e-6 for run in saved_entries()[0].finished] == [True, True]
    assert len(list(Path("kept").glob("*.vmfb"))) == 1


@pytest.mark.slow
def test_a_model_in_jax_is_checked_against_transformers(bench, suite, quick, saved_entries):
    peers = "--peer", "xla", "--peer", "torch", "--from-pytorch"
    status, printed = bench(*suite, "--name", "configured", *peers)
    (entry,) = saved_entries()
    assert status == 0 and "times as fast as tilecast-pytorch" in printed
    assert entry.reference == "transformers" and len(entry.finished) == 4
    assert all(run.error < 1e-5 for run in entry.runs)


@pytest.mark.slow
def test_xla_is_a_peer_for_a_pytorch_model_that_exists_in_jax(bench, quick):
    config = bert_config(num_hidden_layers=1, architectures=["BertForQuestionAnswering"])
    Path("config.json").write_text(json.dumps(config.to_dict()))
    status, printed = bench("config.json", "--length", "9", "--peer", "xla", "--rounds", "1")
    assert status == 0 and "times as fast as xla float32" in printed


def test_peers_also_run_sorted_sub_batches_of_a_padded_batch(
    bench, quick, monkeypatch, saved_entries
):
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


@pytest.mark.slow
def test_tilecast_also_reads_the_export_of_the_peers(bench, quick):
    Path("config.json").write_text(json.dumps(bert_config(num_hidden_layers=1).to_dict()))
    flags = "--length 9 --from-onnx --peer onnxruntime --rounds 1 --keep kept"
    status, printed = bench("config.json", *flags.split())
    assert status == 0 and "times as fast as tilecast-onnx float32" in printed
    assert len([*Path("kept").glob("*/model.onnx")]) == 1


def test_a_gpu_has_peers_of_its_own():
    case = BenchCase.of(Workload("any", 1, 8))
    chosen = {*map(str, Settings(1, "cuda", ["16bit"]).contestants(case))}
    modes = "torch", "torch.compile:reduce-overhead", "torch.compile:max-autotune"
    assert chosen == {
        "tilecast 16bit",
        "xla float32",
        "xla tf32",
        *(f"{engine} {precision}" for engine in modes for precision in ("float32", "bfloat16")),
    }


def test_peers_can_be_held_to_one_precision():
    settings = Settings(1, "cuda", ["16bit"], peers=["torch", "xla"], peer_precisions=["bfloat16"])
    chosen = settings.contestants(BenchCase.of(Workload("any", 1, 8)))
    assert [*map(str, chosen)] == ["tilecast 16bit", "torch bfloat16"]


def test_without_a_gpu_nothing_runs(bench, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, printed = bench("--device", "cuda")
    assert status == 1 and "GPU" in printed and printed.count("\n") == 1


def test_xla_can_be_held_to_float32(suite, tmp_path):
    file = ModuleFile(tmp_path / "dense2.mlir", "forward", tmp_path / "dense.safetensors")
    module = read_entry(Job(file, {"x": np.ones((2, 8), "f4")}, tmp_path, 1)).module
    xla.forbid_tf32(module)
    assert module.operation.verify() and "precision = [HIGHEST, HIGHEST]" in str(module)
