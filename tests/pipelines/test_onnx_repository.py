"""A folder that holds its encoder as an ONNX file, against the model that was exported."""

import json

import pytest
import torch
import transformers
from tiny_models import assert_same_answers, saved, word_tokenizer

import tilecast as tc
from tilecast.cli.main import main

TEXTS = ["w1 w2", "w3 w4 w5 w6 w7"]


@pytest.mark.filterwarnings("ignore")
def test_a_classifier(tmp_path, capsys):
    source = saved(tmp_path, "bert", "AutoModelForSequenceClassification", attention="eager")
    inputs = dict(word_tokenizer()(TEXTS, padding=True, return_tensors="pt"))
    (tmp_path / "onnx").mkdir()
    torch.onnx.export(
        source,
        (),
        tmp_path / "onnx/model.onnx",
        kwargs=inputs,
        output_names=["logits"],
        dynamic_shapes={name: {0: "batch", 1: "length"} for name in inputs},
    )
    (tmp_path / "model.safetensors").unlink()
    theirs = transformers.pipeline("text-classification", source, tokenizer=word_tokenizer())
    assert_same_answers(tc.pipeline(tmp_path)([*TEXTS, "w9"]), theirs([*TEXTS, "w9"]))
    with pytest.raises(tc.UnsupportedError, match="no output 'last_hidden_state'"):
        tc.pipeline(tmp_path, "embedding")
    with pytest.raises(tc.ModelError, match=r"has no other\.onnx"):
        tc.pipeline(tmp_path, onnx_file="other.onnx")

    (tmp_path / "onnx/model.onnx").rename(tmp_path / "onnx/other.onnx")
    named, file = [str(tmp_path), "--onnx-file", "onnx/other.onnx"], str(tmp_path / "saved.tcast")
    assert main(["compile", *named, "-o", file]) == 0
    for model in (named, [file]):
        capsys.readouterr()
        assert main(["run", *model, "--text", TEXTS[0]]) == 0
        assert json.loads(capsys.readouterr().out)["label"] == theirs(TEXTS[0])[0]["label"]
    assert main(["run", file, "--onnx-file", "onnx/other.onnx", "--text", TEXTS[0]]) != 0


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("tokenizer.json", '{"model": ', "tokenizer.json of .* holds no tokenizer"),
        ("tokenizer.json", "{}", "tokenizer.json of .* holds no tokenizer"),
        ("tokenizer_config.json", "[1]", "check that it is a whole checkpoint"),
    ],
)
def test_a_damaged_file_beside_the_model(tmp_path, name, text, words):
    saved(tmp_path, "bert")
    (tmp_path / "model.safetensors").rename(tmp_path / "model.onnx")
    (tmp_path / name).write_text(text)
    with pytest.raises(tc.ModelError, match=words):
        tc.pipeline(tmp_path)
