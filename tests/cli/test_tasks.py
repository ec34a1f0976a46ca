"""`tilecast run` on texts, images, prompts and files of those, against transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tiny_models import assert_same_answers, from_config, saved, word_tokenizer

from tilecast.cli.main import main

TEXTS = ["w1 w2 [MASK]", "w3 [MASK] w4 w5 w6 w7", "[MASK] w9"]


def run(capsys, *arguments):
    status = main(["run", *map(str, arguments)])
    printed = capsys.readouterr()
    return status, printed.out, printed.err.splitlines()[-1:]


def lines_file(folder, records):
    path = folder / "inputs.jsonl"
    path.write_text("".join(f"{json.dumps(it)}\n" for it in records))
    return path


def outputs_in(printed):
    return [json.loads(line)["output"] for line in printed.splitlines()]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    saved(folder, "bert", "AutoModelForSequenceClassification")
    return folder


@pytest.mark.parametrize(
    ("task", "auto_class"),
    [
        ("token-classification", "AutoModelForTokenClassification"),
        ("fill-mask", "AutoModelForMaskedLM"),
    ],
)
def test_skipped_padding_never_becomes_an_answer(tmp_path, capsys, task, auto_class):
    source = saved(tmp_path, "bert", auto_class)
    head = source.get_output_embeddings() or source.classifier
    with torch.no_grad():
        head.bias -= 50  # every real logit is now below the zeros of hidden positions
    source.save_pretrained(tmp_path)
    file = lines_file(tmp_path, TEXTS)
    _, printed, _ = run(capsys, tmp_path, "--jsonl", file, "--batch=2", "--skip-padding")
    expected = transformers.pipeline(task, model=source, tokenizer=word_tokenizer(), device="cpu")
    assert_same_answers(outputs_in(printed), [expected(text) for text in TEXTS])


def test_an_embedding_is_the_mean_over_real_tokens(tmp_path, capsys):
    source, tokenizer = saved(tmp_path, "bert"), word_tokenizer()
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "left"
    tokenizer.save_pretrained(tmp_path)
    _, printed, _ = run(capsys, tmp_path, "--jsonl", lines_file(tmp_path, TEXTS))
    states = (source(**tokenizer(it, return_tensors="pt")).last_hidden_state for it in TEXTS)
    assert_same_answers(outputs_in(printed), [it.mean(1).tolist() for it in states])


def test_an_image_is_classified(tmp_path, capsys):
    source = saved(tmp_path, "vit", "AutoModelForImageClassification")
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    processor.save_pretrained(tmp_path)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50), np.uint8))
    image.save(tmp_path / "grey.png")
    _, printed, _ = run(capsys, tmp_path, "--image", tmp_path / "grey.png")
    expected = transformers.pipeline(
        "image-classification", model=source, image_processor=processor, device="cpu"
    )
    assert_same_answers(json.loads(printed), expected(image))
    status, _, (message,) = run(capsys, tmp_path, "--image", tmp_path / "config.json")
    assert status == 1 and "cannot read the image" in message


def test_prompts_are_continued_alone_and_in_batches(tmp_path, capsys):
    source, tokenizer = saved(tmp_path, "llama", "AutoModelForCausalLM"), word_tokenizer()
    expected = []
    for text in TEXTS:
        ids = tokenizer(text, return_tensors="pt").input_ids
        tokens = source.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=5)
        expected.append(tokenizer.decode(tokens[0, ids.shape[1] :], skip_special_tokens=True))
    _, printed, _ = run(capsys, tmp_path, "--prompt", TEXTS[0], "--max-new-tokens=5")
    assert printed.strip() == expected[0]
    file = lines_file(tmp_path, [{"prompt": text} for text in TEXTS])
    assert outputs_in(run(capsys, tmp_path, "--jsonl", file, "--max-new-tokens=5")[1]) == expected
    status, _, (message,) = run(capsys, tmp_path, "--prompt", "w1 " * 200)
    assert status == 1 and "the prompt has 202 tokens, and the model takes 160" in message


def test_a_file_as_people_save_it_and_a_bad_line_in_it(classifier, tmp_path, capsys):
    single = json.loads(run(capsys, classifier, "--text", "w1 w2")[1])
    lines = '\ufeff{"id": "é", "text": "w1 w2"}', "", '"w3"', json.dumps("w1 " * 200), '"w4"'
    (tmp_path / "a.jsonl").write_bytes("\r\n".join(lines).encode())
    status, printed, (message,) = run(capsys, classifier, "--jsonl", tmp_path / "a.jsonl")
    first, _ = map(json.loads, printed.splitlines())
    assert (status, first["id"]) == (1, "é")
    assert_same_answers(first["output"], single)
    assert "a.jsonl, line 4: the text has 202 tokens" in message


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'\n{"text": ', "line 2: this is not JSON"),
        (b"[" * 100_000, "line 1: this is not JSON"),
        (b'{"text": 3}', "line 1: the line has no text called 'text'"),
        ('"w1"'.encode("utf-16"), "line 1: the line is not UTF-8"),
    ],
    ids=["cut", "deep", "number", "utf-16"],
)
def test_bad_lines_are_named(classifier, tmp_path, capsys, content, problem):
    (tmp_path / "a.jsonl").write_bytes(content)
    status, printed, (message,) = run(capsys, classifier, "--jsonl", tmp_path / "a.jsonl")
    assert (status, printed) == (1, "") and problem in message


def test_a_line_keeps_all_that_it_had(classifier, tmp_path, capsys):
    own = '{"text": "w1", "id": 0.10000000000000000001, "id": 1e400, "output": "mine\x9b"}'
    (path := tmp_path / "a.jsonl").write_text(f'"w2"\n{own}\n')
    status, printed, (message,) = run(capsys, classifier, "--jsonl", path)
    assert (status, len(outputs_in(printed))) == (1, 1)
    assert "line 2: the line has its own 'output'" in message and "--answer-field" in message
    _, printed, _ = run(capsys, classifier, "--jsonl", path, "--answer-field", "guess")
    answered = printed.splitlines()[1]
    assert answered.startswith(own.replace("\x9b", r"\u009b")[:-1])
    assert "label" in json.loads(answered)["guess"]


def test_a_line_is_scored_against_its_query(tmp_path, capsys):
    source = saved(tmp_path, "bert", "AutoModelForSequenceClassification", num_labels=1)
    file = lines_file(tmp_path, [{"query": it, "text": "w3"} for it in ("w1", ["w1", "w2"])])
    status, printed, (message,) = run(capsys, tmp_path, "--jsonl", file)
    logits = source(**word_tokenizer()("w1", "w3", return_tensors="pt")).logits
    assert_same_answers(outputs_in(printed), logits.sigmoid().tolist())
    assert status == 1 and "line 2: the query is list" in message


def test_the_wrong_kind_of_input_names_the_right_one(classifier, capsys):
    assert "needs --text" in run(capsys, classifier, "--prompt", "w1")[2][0]


def test_flags_for_generation_are_refused_by_other_models(classifier, capsys):
    assert "--chat is only for" in run(capsys, classifier, "--text", "w1", "--chat")[2][0]


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_a_folder_with_no_tokenizer_is_refused(tmp_path, capsys, kind):
    from_config(kind).save_pretrained(tmp_path)
    status, printed, (message,) = run(capsys, tmp_path, "--text", "w1 w2")
    assert (status, printed) == (1, "") and "has no tokenizer" in message
