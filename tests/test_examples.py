"""Every script in examples/, run as its docstring says, with tiny models in place of downloads."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers
from tiny_models import bert, from_config, saved, word_tokenizer

import tilecast as tc

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch):
    """Runs an example in this process, and gives its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def save_with_tokenizer(model, folder):
    model.save_pretrained(folder)
    word_tokenizer().save_pretrained(folder)
    return folder


def test_every_example_is_tested_and_in_the_manual():
    for page in (Path(__file__), EXAMPLES / "README.md"):
        assert [it.name for it in EXAMPLES.glob("*.py") if it.name not in page.read_text()] == []


@pytest.mark.parametrize("name", ["deploying.py", "graph.py", "mesh.py"])
def test_examples_that_check_themselves(run, name):
    assert run(name)["report"].passed


def test_jax_and_stablehlo(run):
    names = run("jax_and_stablehlo.py")
    assert names["report"].passed and names["file_report"].passed


def test_question_answering(run, tmp_path):
    folder = save_with_tokenizer(bert(num_hidden_layers=1), tmp_path)
    assert run("question_answering.py", folder)["report"].passed


def test_search(run, tmp_path):
    saved(tmp_path, "bert")
    names = run("search.py", tmp_path)
    assert names["notes"].shape[0] == len(names["NOTES"]) and names["answer"] in names["NOTES"]


def test_generation(run, tmp_path):
    model = from_config("gpt2", "AutoModelForCausalLM")
    model.generation_config = transformers.GenerationConfig(pad_token_id=1)
    names = run("generation.py", save_with_tokenizer(model, tmp_path))
    assert names["tokens"].equal(model.generate(**names["prompt"], max_new_tokens=40))


def test_a_dask_job_embeds_a_corpus(tmp_path):
    saved(tmp_path / "bert", "bert")
    (pipeline := tc.pipeline(tmp_path / "bert")).save(file := tmp_path / "bert.tcast")
    shards = {"a": ["w1 w2", "w3"], "b": ["w4 " * 200], "c": ["w5", "", "w6"]}
    for name, lines in shards.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, EXAMPLES / "dask_embedding.py", file, tmp_path], check=True)
    for name, lines in shards.items():
        expected = pipeline(lines, truncate=True)
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), expected)


def test_a_vendors_program():
    command = [sys.executable, "-m", "tilecast", "compat", EXAMPLES / "ttnn_mlp.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(output.removeprefix("relative error:")) < 1e-2  # bfloat16 has 8 bits
