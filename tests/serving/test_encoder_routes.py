"""Embeddings, scores, labels and transcriptions, against transformers."""

import io
from contextlib import ExitStack

import numpy as np
import openai
import pytest
import soundfile
import torch
from serving_support import serving, wait_until
from tiny_models import saved, saved_whisper, word_tokenizer

import tilecast as tc
from tilecast import Engine
from tilecast.pipelines.transcription import Segment
from tilecast.serving.http.subtitles import SUBTITLES

TEXTS = ["w1 w2", "w3 東京 w4 w5 w6 w7", "w9 " * 100]


@pytest.fixture(scope="module")
def site(bert, tmp_path_factory):
    pipelines, sources = {"embed": bert.pipeline}, {}
    for name, labels in {"classify": 3, "rerank": 1}.items():
        folder, head = tmp_path_factory.mktemp(name), "AutoModelForSequenceClassification"
        sources[name] = saved(folder, "bert", head, num_labels=labels)
        pipelines[name] = tc.pipeline(folder)
    with ExitStack() as stack:
        engines = {name: stack.enter_context(Engine(made)) for name, made in pipelines.items()}
        site = stack.enter_context(serving(engines))
        site.sources = sources
        yield site


@torch.no_grad()
def output(source, *texts):
    return source(**word_tokenizer()(*texts, return_tensors="pt"))[0][0]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_embeddings_in_each_form(site, bert):
    expected = np.stack([output(bert.source, text).mean(0) for text in TEXTS])
    floats = site.client.embeddings.create(model="embed", input=TEXTS, encoding_format="float")
    np.testing.assert_allclose([row.embedding for row in floats.data], expected, atol=1e-5)
    assert floats.usage.prompt_tokens == 4 + 9 + 102
    lenient = site.client.copy()  # by default it asks for base64, which its own type lacks
    lenient._strict_response_validation = False
    assert lenient.embeddings.create(model="embed", input=TEXTS).data == floats.data
    short = lenient.embeddings.create(model="embed", input=TEXTS[0], dimensions=5)
    np.testing.assert_allclose([short.data[0].embedding], unit(expected[:1, :5]), atol=1e-5)
    np.testing.assert_allclose(site.ask("/embed", {"inputs": TEXTS})[1], unit(expected), atol=1e-5)
    _, plain = site.ask("/embed", {"inputs": TEXTS[0], "normalize": False})
    assert plain == [floats.data[0].embedding]


def test_reranking(site):
    logits = torch.cat([output(site.sources["rerank"], "w5", text) for text in TEXTS])
    for is_raw, scores in (False, logits.sigmoid()), (True, logits):
        body = {"query": "w5", "texts": TEXTS, "raw_scores": is_raw, "return_text": True}
        assert site.ask("/rerank", body)[1] == [
            {"index": at, "score": pytest.approx(scores[at].item(), abs=1e-5), "text": TEXTS[at]}
            for at in logits.argsort(descending=True).tolist()
        ]


def test_two_strings_are_a_pair_and_lists_are_a_batch(site):
    def labels(*texts):
        scores = output(site.sources["classify"], *texts).softmax(0)
        return [
            {"label": f"LABEL_{at}", "score": pytest.approx(scores[at].item(), abs=1e-5)}
            for at in scores.argsort(descending=True).tolist()
        ]

    assert site.ask("/predict", {"inputs": "w1"})[1] == labels("w1")
    assert site.ask("/predict", {"inputs": ["w1", "w2"]})[1] == labels("w1", "w2")
    _, batch = site.ask("/predict", {"inputs": [["w1"], ["w1", "w2"]]})
    assert batch == [labels("w1"), labels("w1", "w2")]


@pytest.mark.parametrize(
    ("path", "body", "problem"),
    [
        ("/embed", {"inputs": "w1 " * 200}, "202 tokens, and the model takes 160"),
        ("/embed", {"inputs": ["w1"] * 2049}, "at most 2048 items"),
        ("/embed", {"inputs": "w1", "prompt_name": "query"}, "no prompt called 'query'"),
        ("/embed", {"inputs": "w1", "model": "rerank"}, "'rerank' is not for embedding"),
        ("/embed", {"inputs": "w" * 100_001, "truncate": True}, "over 100,000 characters"),
        ("/rerank", {"query": "w" * 90_000, "texts": ["w"] * 60}, "over 5,000,000 characters"),
        ("/rerank", {"texts": ["w1"]}, "query: Field required"),
        ("/v1/embeddings", {"input": [[1, 2]]}, "send the text"),
        ("/v1/embeddings", {"input": "w1", "dimensions": 33}, "has 32 dimensions"),
        ("/v1/completions", {"prompt": "w1"}, "no model here is for generation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_named_in_the_form_of_its_route(site, path, body, problem):
    status, answer = site.ask(path, body)
    message = answer["error"]["message"] if path.startswith("/v1") else answer["error"]
    assert status == 400 and problem in message


def test_a_long_text_is_cut_if_asked(site):
    cut = site.ask("/embed", {"inputs": "w1 " * 200, "truncate": True})
    assert cut == site.ask("/embed", {"inputs": "w1 " * 158})


def test_subtitles():
    cues = [(0, 1.5, " a\n\nb"), (2, 3, " "), (3599.9996, 3723.04, "<i> --> &")]
    segments = [Segment(*cue, [], 0, 0, 0) for cue in cues]
    assert SUBTITLES["srt"](segments) == (
        "1\n00:00:00,000 --> 00:00:01,500\na b\n\n2\n01:00:00,000 --> 01:02:03,040\n<i> → &\n\n"
    )
    assert SUBTITLES["vtt"](segments[2:]) == (
        "WEBVTT\n\n01:00:00.000 --> 01:02:03.040\n&lt;i&gt; → &amp;\n\n"
    )


def test_transcription(tmp_path):
    saved_whisper(tmp_path)
    pipeline, file = tc.pipeline(tmp_path), io.BytesIO()
    soundfile.write(file, np.random.default_rng(0).uniform(-0.5, 0.5, 24000), 8000, format="WAV")
    sound = file.getvalue()
    with Engine(pipeline) as engine, serving({"whisper": engine}) as site:
        create = site.client.audio.transcriptions.create
        usual = {"model": "whisper", "file": ("a.wav", sound)}
        assert create(**usual).text == pipeline(sound) != ""
        verbose = create(**usual, language="fr", response_format="verbose_json")
        timed = pipeline.transcribe(sound, language="fr", timestamps=True)
        assert (verbose.text, verbose.duration) == (timed.text, 3)
        spans = [(segment.start, segment.end, segment.text) for segment in verbose.segments]
        assert spans == [(segment.start, segment.end, segment.text) for segment in timed.segments]
        for form, write in SUBTITLES.items():
            assert create(**usual, language="fr", response_format=form) == write(timed.segments)
        assert create(**usual, prompt="w3").text == pipeline(sound, prompt="w3") != pipeline(sound)
        assert create(**usual, response_format="text") == pipeline(sound) + "\n"
        for changes, problem in [
            ({"file": ("a.wav", b"no sound")}, "cannot read the sound"),
            ({"language": "xx"}, "language is 'xx'"),
            ({"response_format": "diarized_json"}, "response_format"),
            ({"timestamp_granularities": ["word"]}, "should be 'segment'"),
            ({"timestamp_granularities": ["word", "segment"]}, "several values"),
        ]:
            with pytest.raises(openai.BadRequestError, match=problem):
                create(**usual | changes)
        assert site.ask("/v1/audio/transcriptions", {"file": "a.wav"})[0] == 400

        def cancel(*arguments):
            windows.append(decoded(*arguments))
            wait_until(lambda: requests)
            requests[0].cancel()
            return windows[-1]

        windows, requests, decoded, pipeline._decoded = [], [], pipeline._decoded, cancel
        requests.append(engine.transcribe(np.zeros(160000, np.float32), language="en"))
        wait_until(requests[0].done)
    assert len(windows) == 1
