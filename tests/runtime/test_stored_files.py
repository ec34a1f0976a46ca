"""What earlier releases stored is still read, and answers as it did. Never rewrite the fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest
from tiny_models import assert_same_answers

import tilecast as tc
from tilecast.runtime.tcast.graphs import read_graph
from tilecast.runtime.tcast.op_table import STORED_NAMES

FIXTURES = Path(__file__).parent / "fixtures"
IMAGE = (np.arange(30 * 50 * 3) ** 2 % 251).astype(np.uint8).reshape(30, 50, 3)
SOUND = np.sin(np.arange(20000) ** 1.3 / 99).astype(np.float32)
TEXT = "w3 w4 w9 w5"


def generated(pipe, prompt):
    made = pipe.generate(prompt, max_new_tokens=4, min_new_tokens=4, logprobs=0)
    return [made.text, made.tokens, [it.logprob for it in made.logprobs]]


def turn(*parts):
    return [{"role": "user", "content": parts[0] if len(parts) == 1 else [*parts]}]


QUESTIONS = {
    "embedding": lambda pipe: pipe(TEXT, prompt_name="query").tolist(),  # compact, with a head
    "gguf": lambda pipe: generated(pipe, turn("the 12 tides")),
    "gptq": lambda pipe: generated(pipe, TEXT),
    "hybrid": lambda pipe: generated(pipe, TEXT),  # in bfloat16, with recurrent state and experts
    "encoder-decoder": lambda pipe: generated(pipe, TEXT),
    "image-prompt": lambda pipe: generated(  # with a sliding window
        pipe, turn({"type": "image", "image": IMAGE}, {"type": "text", "text": TEXT * 3})
    ),
    "transcription": lambda pipe: pipe.transcribe(SOUND, max_new_tokens=6).tokens,
    "reranking": lambda pipe: float(pipe(("w7", TEXT))),
    "text-classification": lambda pipe: pipe(TEXT, top_k=3),
    "token-classification": lambda pipe: pipe(TEXT),
    "question-answering": lambda pipe: pipe("w7", TEXT),
    "image-classification": lambda pipe: pipe(IMAGE, top_k=2),
    "image-embedding": lambda pipe: pipe(IMAGE).tolist(),
}
QUICK = "embedding", "gguf"


@pytest.mark.parametrize(
    "name", [it if it in QUICK else pytest.param(it, marks=pytest.mark.slow) for it in QUESTIONS]
)
def test_a_stored_pipeline_answers_as_it_did(name):
    pipe = tc.pipeline(FIXTURES / "format2" / f"{name}.tcast", precision="float32")
    answers = json.loads((FIXTURES / "format2" / "answers.json").read_text())
    assert_same_answers(QUESTIONS[name](pipe), answers[name])


@pytest.mark.parametrize("format", [1, 2])
def test_every_stored_op_is_still_read(format):
    for name, stored in json.loads((FIXTURES / f"format{format}_ops.json").read_text()).items():
        kinds = [STORED_NAMES[type(node.op)] for node in read_graph(stored).nodes]
        assert kinds == [kind for kind, *_ in stored["nodes"]], name
