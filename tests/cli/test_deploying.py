"""`compile`, `run` on a file, `verify`, `profile` and `cache`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support import as_module
from tiny_models import from_config, tokens

import tilecast as tc
from tilecast.cli.main import main

ALL = ["--input", "@ids.npy", "--input", "@zeros.npy", "--input", "@mask.npy"]


@pytest.fixture(scope="module")
def file(model_folder, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("compiled") / "m.tcast")
    assert main(["compile", model_folder, "-o", path]) == 0
    return path


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = tokens(2, 7)
    np.save("ids.npy", inputs["input_ids"].int())
    np.save("mask.npy", inputs["attention_mask"])
    np.save("zeros.npy", np.zeros((2, 7), int))
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    np.save("words.npy", ["a"])
    Path("loop").symlink_to("loop")
    return inputs


def test_a_compiled_file_gives_the_models_result(file, model_folder, inputs, capsys):
    given = ["--input", "attention_mask=@mask.npy", *ALL[:4]]
    assert main(["run", file, *given, "--output", "end_logits=@end", "--output", "@start"]) == 0
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(model_folder)
    assert tc.compare(model(**inputs).to_tuple(), (np.load("start"), np.load("end")))
    assert "Wrote start_logits to start" in capsys.readouterr().err
    assert main(["run", file, *given, "--output=end_logits=-", "--output_max_element_count=1"]) == 0
    assert capsys.readouterr().out == f"end_logits:\n2x7xf32=[{np.load('end')[0, 0]:g} ...]...\n"


def test_nested_and_plain_inputs_need_nothing_special(capsys):
    module = as_module(lambda pair, factor: (pair[0] + pair[1]) * factor)
    tc.compile(module, ((torch.arange(2), torch.arange(2)), 10)).save("m.tcast")
    np.save("x.npy", [1, 2, 3])
    assert main(["run", "m.tcast", "--input", "@x.npy", "--input", "@x.npy"]) == 0
    assert capsys.readouterr().out == "result:\n3xi64=20 40 60\n"
    assert main(["profile", "m.tcast"]) == 0
    assert "ms in 1 steps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (ALL[:2], "missing input 'token_type_ids'"),
        ([*ALL, "--input", "@ids.npy"], "no input is left for ids.npy"),
        (["--input", "input_ids=@ids.npy"] * 2, "'input_ids' is given twice"),
        (["--input", "@absent.npy"], "absent.npy: cannot read"),
        (["--input", "@objects.npy"], "objects.npy: this is not a .npy file"),
        (["--input", "@words.npy"], "words.npy: the array has elements of <U1"),
        ([*ALL, "--output", "@loop"], "loop: cannot write"),
        ([*ALL, "--output", "logits=@y.npy"], "unknown output 'logits'"),
        ([*ALL, "--output", "@absent/y.npy"], "absent/y.npy: cannot write"),
    ],
)
def test_bad_arrays_give_one_line(file, flags, message, capsys):
    assert main(["run", file, *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.tcast"], "absent.tcast: cannot read"),
        (["run", "ids.npy"], "not a .tcast file"),
        (["run", "."], "needs one input"),
        (["compile", ".", "-o", "absent/m.tcast"], "no such folder"),
    ],
)
def test_bad_paths_give_one_line(arguments, message, capsys):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_verify_passes_a_model_and_fails_a_stale_file(file, model_folder, capsys):
    assert main(["verify", model_folder, "--precision", "16bit"]) == 0
    assert "passed: 2 outputs" in capsys.readouterr().out
    program = tc.load(file)
    program.update_weights({"bert.encoder.layer.0.attention.self.query.bias": torch.ones(48)})
    program.save("stale.tcast")
    assert main(["verify", model_folder, "--program", "stale.tcast"]) == 1
    assert "diverges is bert.encoder.layer.0.attention.self.query" in capsys.readouterr().out


def test_a_model_with_no_tokenizer_compiles_and_its_file_converts():
    model = from_config("gpt2", use_cache=False)
    model.save_pretrained("gpt2")
    assert main(["compile", "gpt2", "-o", "m.tcast"]) == 0
    assert main(["compile", "m.tcast", "-o", "m.tcast", "--precision", "8bit"]) == 0
    inputs, program = tokens(1, 4), tc.load("m.tcast")
    assert program._module.options.precision == "8bit"
    assert tc.compare(model(**inputs), program(**inputs), tolerance=5e-2)


def test_a_model_is_profiled_on_made_up_inputs(model_folder, capsys):
    assert main(["profile", model_folder, "--batch=2", "--length=9", "--trace=trace.json"]) == 0
    assert "attention" in capsys.readouterr().out
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_cache_shows_and_clears_only_its_own(file, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path))
    tc.load(file)
    (tmp_path / "weights" / "mine.bin").touch()
    assert main(["cache"]) == 0
    assert "weights  1 in" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert [it.name for it in tmp_path.glob("*/*")] == ["mine.bin"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [(f"--length={10**400}", "memory"), ("--context=\udcff", "UTF-8")],
    ids=["long", "bytes"],
)
def test_made_up_inputs_that_cannot_be_made(model_folder, flag, message, capsys):
    assert main(["profile", model_folder, "--question=w1", "--context=w2", flag]) == 1
    assert message in capsys.readouterr().err
