"""Starts with no torch: from a file, and from a folder that was compiled before."""

import io
import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from tiny_models import from_config, saved, tokens, word_tokenizer

import tilecast as tc
from tilecast.cli.main import main
from tilecast.hub.opening import open_pipeline

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "huggingface_hub"]))
from tilecast.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def run_without_torch(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, "run", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_file_and_a_second_start_need_no_torch(tmp_path, capsys):
    folder, file = tmp_path / "model", tmp_path / "m.tcast"
    source = saved(folder, "gpt2", "AutoModelForCausalLM")
    flags = "--prompt", "w1 w2", "--max-new-tokens=5"
    assert "torch" in run_without_torch(folder, *flags).stderr
    assert main(["compile", str(folder), "-o", str(file)]) == 0

    ids = word_tokenizer()("w1 w2", return_tensors="pt").input_ids
    new = source.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=5)[0, 4:]
    expected = word_tokenizer().decode(new, skip_special_tokens=True) + "\n"
    assert run_without_torch(folder, *flags).stdout == expected
    assert run_without_torch(file, *flags).stdout == expected
    inputs = tokens(2, 5) | {"token_type_ids": torch.zeros(2, 5, dtype=torch.long)}
    torch.testing.assert_close(tc.load(file)(**inputs).logits, source(**inputs).logits)


def test_a_change_to_any_file_is_seen(tmp_path):
    saved(tmp_path, "bert", "AutoModelForSequenceClassification")
    first = tc.pipeline(tmp_path)("w1")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"id2label": {0: "a", 1: "b"}}))
    assert tc.pipeline(tmp_path)("w1") == first | {"label": "ab"[int(first["label"][-1])]}
    from_config("bert", "AutoModelForSequenceClassification").save_pretrained(tmp_path / "other")
    (tmp_path / "other/model.safetensors").replace(tmp_path / "model.safetensors")
    assert tc.pipeline(tmp_path)("w1")["score"] != first["score"]


def test_a_start_that_may_fall_back_serves_no_other(tmp_path):
    saved(tmp_path, "bert", "AutoModelForSequenceClassification")
    loads = []
    for fallback in (True, False, True, False):
        open_pipeline(tmp_path, None, {"fallback": fallback}, partial(loads.append, fallback))
    assert loads == [True, False]


def test_a_file_without_a_pipeline_says_so(tmp_path):
    tc.compile(torch.nn.Linear(2, 2), (torch.ones(1, 2),)).save(tmp_path / "m.tcast")
    with pytest.raises(tc.FileError, match="without a tokenizer"):
        tc.pipeline(tmp_path / "m.tcast")


@pytest.mark.parametrize(
    ("precision", "share", "error"), [("16bit", 0.6, 4e-4), ("8bit", 0.35, 2e-2)]
)
def test_a_compact_file_holds_rounded_matrices(tmp_path, precision, share, error):
    model, x = torch.nn.Linear(300, 200, bias=False), torch.randn(5, 300)
    with torch.no_grad():  # a huge input that meets tiny weights must keep its part
        model.weight[:, 7] *= 1e-5
        x[:, 7] *= 1e6
    program = tc.compile(model, (x,), precision=precision)
    program.save(tmp_path / "m.tcast", compact=True)
    assert (tmp_path / "m.tcast").stat().st_size < share * model.weight.nbytes
    loaded, expected = tc.load(tmp_path / "m.tcast"), model(x).detach()
    assert (loaded(x) - expected).norm() < error * expected.norm()
    loaded.update_weights(model.state_dict())
    np.testing.assert_array_equal(loaded(x), program(x))


def test_a_chat_in_the_terminal(tmp_path, capsys, monkeypatch):
    saved(tmp_path, "llama", "AutoModelForCausalLM")
    tokenizer = word_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }} {% endfor %}"
    tokenizer.save_pretrained(tmp_path)
    typed = b"w1\n\n\xff\nw2\n" + b"w3 " * 200 + b"\n/reset\nw1\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed), "utf-8"))
    assert main(["chat", str(tmp_path), "--system=w9", "--max-new-tokens=3"]) == 0
    printed, pipe = capsys.readouterr(), tc.pipeline(tmp_path)

    def reply(*texts):
        return pipe([{"role": "user", "content": it} for it in texts], max_new_tokens=3)

    first = reply("w9", "w1")
    assert printed.out.splitlines() == [first, reply("w9", "w1", first, "w2"), first]
    assert "the model takes 160" in printed.err and "not valid UTF-8" in printed.err
