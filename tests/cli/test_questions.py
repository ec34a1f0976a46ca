import numpy as np
import pytest
import transformers
from tiny_models import bert_config

from tilecast.cli.main import main
from tilecast.hub.question_answering import Question

CONTEXT = " ".join(f"w{it % 90}" for it in range(400))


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
    starts = np.where(ids == 1, 0.0, -9.0)  # padding scores best
    ends = starts.copy()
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
