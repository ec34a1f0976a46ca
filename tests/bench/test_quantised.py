from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image
from tiny_models import VOCABULARY, saved

import tilecast as tc
from tilecast.bench.case import BenchCase
from tilecast.bench.engines import quantisers
from tilecast.bench.samples import Samples, _prose
from tilecast.bench.settings import Settings
from tilecast.bench.workload import Workload

WORDS = VOCABULARY - 5


@pytest.fixture
def text(tmp_path):
    """Its halves have no word in common."""
    words = [f"w{at * WORDS // 2000}" for at in range(2000)]
    (tmp_path / "text").write_text(" ".join(word.ljust(4) for word in words))
    return tmp_path / "text"


def saved_resnet(folder):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(folder)


def test_peers_calibrate_on_other_text_than_is_measured(tmp_path, text):
    model = saved(tmp_path, "bert")
    work = Workload(str(tmp_path), 3, 12, shortest=4, samples=Samples(text))
    measured, batches = work.arrays(model), work.calibration(model, 7)
    assert [batch["input_ids"].shape for batch in batches] == [(3, 12)] * 3
    ids, lengths = measured["input_ids"], measured["attention_mask"].sum(1)
    assert (ids[:, 0] == 2).all() and (ids[range(3), lengths - 1] == 3).all()  # [CLS] and [SEP]
    assert (ids[measured["attention_mask"] == 0] == 1).all()
    assert ids.max() <= min(batch["input_ids"][:, 2:-1].min() for batch in batches)
    with pytest.raises(tc.InputError, match="fewer than 1500 tokens"):
        replace(work, length=1500, shortest=None).arrays(model)


def test_peers_calibrate_on_other_photographs_than_are_measured(tmp_path):
    saved_resnet(tmp_path / "model")
    samples = Samples(images=tmp_path)
    with pytest.raises(tc.FileError, match="two images"):
        samples.pixels(str(tmp_path / "model"), 1, False)
    for shade in range(5):
        Image.new("L", (50, 40), shade * 50).save(tmp_path / f"{shade}.png")
    measured, others = (samples.pixels(str(tmp_path / "model"), 6, it) for it in (False, True))
    assert measured.shape == (6, 3, 32, 32)
    shades = [set(pixels[:, 0, 0, 0]) for pixels in (measured, others)]
    assert [*map(len, shades)] == [2, 3] and not set.intersection(*shades)


def test_there_is_text_by_default():
    assert len(_prose().split()) > 10_000 and ">>>" not in _prose()


def test_there_are_photographs_by_default(tmp_path):
    pytest.importorskip("skimage")
    saved_resnet(tmp_path)
    for calibrates in (False, True):
        pixels = Samples().pixels(str(tmp_path), 9, calibrates)
        assert len(np.unique(pixels.std((1, 2, 3)))) == 9


@pytest.mark.parametrize(("precision", "expected"), [("16bit", []), ("int8", ["openvino int8"])])
def test_peers_are_quantised_only_beside_a_quantised_tilecast(precision, expected):
    settings = Settings(1, precisions=[precision], peers=["openvino"])
    chosen = settings.contestants(BenchCase.of(Workload("any", 1, 8)))
    assert [str(it) for it in chosen if it.is_calibrated] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("config.json --text book", "a config takes no real inputs"),
        ("model --no-real-inputs --images here", "--images is only for real inputs"),
        ("model.onnx --generate 3", "only for a Hugging Face model"),
        ("model --llama-cpp here", "only for --generate"),
        ("model --generate 3 --batch 2", "--batch is only for a forward pass"),
        ("model --generate 3 --peer xla", "xla is no peer for --generate"),
        ("model --generate 3 --peer llama.cpp", "needs --llama-cpp"),
        ("model --generate 3 --llama-cpp here", "there is no llama-quantize"),
    ],
)
def test_flags_that_cannot_work_are_refused(bench, flags, message):
    status, printed = bench(*flags.split())
    assert status == 1 and message in printed


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("kind", ["bert", "resnet"])
def test_int8_peers_are_quantised_once(bench, quick, saved_entries, text, monkeypatch, peer, kind):
    for package in ("skimage", "nncf"):
        pytest.importorskip(package)
    saved_resnet("model") if kind == "resnet" else saved("model", kind, num_hidden_layers=1)
    flags = f"model --length 12 --precision int8 --peer {peer} --calibration 4 --rounds 1"
    flags = *flags.split(), "--text", text, "--keep", "kept", "--results", "results.json"
    status, printed = bench(*flags, "--report", "page.html")
    assert status == 0 and "the fastest quantised peer, with" in printed
    (entry,) = saved_entries()
    errors = {
        run.contestant.precision: run.error for run in entry.runs if not run.contestant.is_own
    }
    assert errors["float32"] < 1e-5 < errors["int8"] < 0.15
    assert "Speed against error" in Path("page.html").read_text()
    monkeypatch.setattr(quantisers, "_has_attention", None)
    assert bench(*flags)[0] == 0 and len(saved_entries()[0].finished) == len(entry.runs)
