import subprocess
import sys

import numpy as np
import pytest
import transformers
from tiny_models import bert_config

from tilecast.backends.cpu.targets import chosen_target
from tilecast.bench.workload import Workload
from tilecast.cli.main import main
from tilecast.hub.question_answering import Question

CONTEXT = " ".join(f"w{it % 90}" for it in range(400))


def test_importing_loads_no_extra():
    check = (
        "import sys, tilecast.cli.main; print({'torch', 'transformers', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_info(capsys):
    assert main(["info"]) == 0
    assert f"tile     {chosen_target().name}" in capsys.readouterr().out


def test_run_gives_the_source_models_answer(model_folder, capsys):
    assert main(["run", model_folder, "--question", "w1 w2", "--context", CONTEXT]) == 0
    question = Question.encode(
        transformers.AutoTokenizer.from_pretrained(model_folder), "w1 w2", CONTEXT, 160
    )
    logits = transformers.AutoModelForQuestionAnswering.from_pretrained(model_folder)(
        **question.inputs
    )
    printed = capsys.readouterr()
    assert printed.out.strip() == question.answer(*(it.detach() for it in logits.to_tuple()))
    assert "answered in" in printed.err


def test_the_answer_is_the_best_span_inside_the_context(model_folder):
    question = Question.encode(
        transformers.AutoTokenizer.from_pretrained(model_folder), "w1", CONTEXT, 160
    )
    ids = question.inputs["input_ids"].numpy()
    starts, ends = (
        np.where(ids == 0, 0.0, -9.0),
        np.where(ids == 0, 0.0, -9.0),
    )  # padding scores best
    starts[:, 1] = ends[:, 1] = 5  # and so does the question
    starts[-1, 10], ends[-1, 12], ends[-1, 9] = -1, -2, -1
    assert question.answer(starts, ends).split() == [f"w{it - 5}" for it in ids[-1, 10:13]]


@pytest.mark.parametrize(
    ("question", "context", "message"),
    [
        (" ", "w1", "question is empty"),
        ("w1", "", "context is empty"),
        (CONTEXT, "w1", "keep it to 80"),
        ("w1", "\udcff", "UTF-8"),
    ],
)
def test_bad_text_gives_one_line(model_folder, question, context, message, capsys):
    assert main(["run", model_folder, "--question", question, "--context", context]) == 1
    (line,) = [it for it in capsys.readouterr().err.splitlines() if not it.startswith("Loaded")]
    assert message in line


def test_a_folder_with_no_model_gives_one_line(tmp_path, capsys):
    assert main(["run", str(tmp_path), "--question", "a", "--context", "b"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot load" in line


def test_a_model_with_no_trained_head_is_refused(model_folder, tmp_path, capsys):
    transformers.AutoTokenizer.from_pretrained(model_folder).save_pretrained(tmp_path)
    transformers.BertModel(bert_config()).save_pretrained(tmp_path)
    assert main(["run", str(tmp_path), "--question", "w1", "--context", "w2"]) == 1
    assert "has no trained qa_outputs" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["run"], ["bench", "--rounds", "0"], ["fly"]])
def test_bad_flags_give_one_line(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_bench_compares_with_a_peer(model_folder, capsys):
    assert main(["bench", model_folder, "--length", "20", "--rounds", "2", "--peer", "torch"]) == 0
    _, _, ours, theirs, verdict = capsys.readouterr().out.splitlines()
    assert ours.startswith("tilecast") and float(ours.split()[-1]) < 1e-4
    assert theirs.startswith("torch") and "times as fast as torch" in verdict


def test_an_encoder_decoder_workload_gives_only_tensors(tmp_path):
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, vocab_size=9)
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    module, inputs = Workload(str(tmp_path), batch=2, length=5).load()
    assert [it.shape for it in module(**inputs).to_tuple()] == [(2, 5, 8)] * 2
