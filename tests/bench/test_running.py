from dataclasses import replace
from pathlib import Path

import numpy as np
import transformers
from tiny_models import bert_config

import tilecast as tc
from tilecast.bench import runner
from tilecast.bench.contestant import Player
from tilecast.bench.engines import PEERS
from tilecast.bench.workload import Workload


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


def test_results_are_kept_when_a_run_is_interrupted(
    bench, suite, quick, monkeypatch, saved_entries
):
    def interrupt_at_the_script(cases, *arguments):
        if cases[0].family == "script":
            raise KeyboardInterrupt
        return runner.run_cases(cases, *arguments)

    monkeypatch.setattr("tilecast.cli.commands.bench.run_cases", interrupt_at_the_script)
    assert bench(*suite, "--name", "FILE_BATCH20", "--name", "script")[0] == 130
    assert [entry.skipped for entry in saved_entries()] == [
        "estimated at 333 s a call; --all runs it"
    ]


def test_with_jobs_nothing_is_timed_until_all_is_set_up(
    bench, suite, quick, monkeypatch, saved_entries
):
    events = []
    monkeypatch.setattr(Player, "start", lambda *_: events.append("start") or (1.0, 0.0))
    monkeypatch.setattr(Player, "take_turn", lambda it: events.append(it.case.batch) or 1.0)
    monkeypatch.setattr(runner.Contest, "_made_materials", lambda _: None)
    assert bench(*suite, "--name", "file", "--all", "--peer", "xla", "--jobs", "3")[0] == 0
    assert events == ["start"] * 4 + [2] * 4 + [20] * 4
    assert [len(entry.finished) for entry in saved_entries()] == [2, 2]


def test_an_estimate_follows_the_familys_last_measurement(
    bench, suite, quick, monkeypatch, saved_entries
):
    monkeypatch.setattr(Player, "take_turn", lambda self: 7.0)
    assert bench(*suite, "--name", "file", "--peer", "none")[0] == 0
    assert [entry.skipped[:17] for entry in saved_entries()] == ["", "estimated at 70 s"]


def test_a_saved_model_is_timed_beside_a_peer(bench, quick):
    transformers.BertForMaskedLM(bert_config(num_hidden_layers=1)).save_pretrained("no pooler")
    status, printed = bench("no pooler", "--length", "20", "--rounds", "2", "--peer", "torch")
    title, _, ours, theirs, verdict = printed.splitlines()
    assert status == 0 and title.startswith("no pooler, batch 1, 20 tokens")
    assert ours.startswith("tilecast") and float(ours.split()[-1]) < 1e-4
    assert theirs.startswith("torch") and "times as fast as torch" in verdict


def test_a_model_that_fails_to_load_leaves_earlier_results(bench, quick):
    Path("results.json").write_text("earlier")
    Path("config.json").write_text("{}")
    status, printed = bench("config.json", "--results", "results.json")
    assert status == 1 and "cannot build a model" in printed
    assert Path("results.json").read_text() == "earlier"


def test_an_encoder_decoder_workload_gives_only_tensors(tmp_path):
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, vocab_size=9)
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    module, inputs = Workload(str(tmp_path), batch=2, length=5).load()
    assert [it.shape for it in module(**inputs).to_tuple()] == [(2, 5, 8)] * 2
