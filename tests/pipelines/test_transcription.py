"""Whisper's pipeline on a tiny random model, against transformers."""

import io

import numpy as np
import pytest
import soundfile
import torch
from tiny_models import saved_whisper

import tilecast as tc

RATE = 16000


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    source, extractor = saved_whisper(folder := tmp_path_factory.mktemp("whisper"))
    return source, extractor, tc.pipeline(folder)


def noise(seconds):
    return np.random.default_rng(0).uniform(-0.5, 0.5, int(seconds * RATE)).astype(np.float32)


@pytest.mark.parametrize("settings", [{}, {"language": "french", "task": "translate"}], ids=str)
def test_a_short_sound(whisper, settings):
    source, extractor, pipe = whisper
    features = extractor(noise(1.3), sampling_rate=RATE, return_tensors="pt").input_features
    settings = settings | {"max_new_tokens": 8, "suppress_tokens": [*range(91, 200)]}
    expected = source.generate(features, **settings)[0].tolist()
    assert pipe.transcribe(noise(1.3), **settings).tokens == [it for it in expected if it != 90]


def test_a_long_sound_goes_by_timestamps(whisper):
    source, extractor, pipe = whisper
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = extractor(noise(5.1), sampling_rate=RATE, return_tensors="pt", **whole)
    expected = source.generate(**inputs, return_timestamps=True, max_new_tokens=12)[0].tolist()
    actual = pipe.transcribe(noise(5.1), max_new_tokens=12).tokens
    assert [it for it in actual if it < 90] == [it for it in expected if it < 90] != []


def test_segments_are_those_of_transformers(whisper):
    source, extractor, pipe = whisper
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = extractor(noise(5.1), sampling_rate=RATE, return_tensors="pt", **whole)
    settings = {"return_timestamps": True, "return_segments": True, "max_new_tokens": 12}
    expected = [
        ([token for token in segment["tokens"].tolist() if token < 90], min(segment["end"], 5.1))
        for segment in source.generate(**inputs, **settings)["segments"][0]
    ]
    segments = pipe.transcribe(noise(5.1), max_new_tokens=12, timestamps=True).segments
    assert [(it.tokens, pytest.approx(it.end)) for it in segments] == expected != []
    start = source(inputs.input_features[..., :200], decoder_input_ids=torch.tensor([[91]]))
    chance = start.logits[0, 0].softmax(0)[97].item()
    assert segments[0].chance_of_no_speech == pytest.approx(chance, rel=1e-3)


def test_a_prompt_goes_before_the_sound(whisper):
    source, extractor, pipe = whisper
    features = extractor(noise(1.3), sampling_rate=RATE, return_tensors="pt").input_features
    settings = {"max_new_tokens": 6, "suppress_tokens": [*range(90, 200)]}
    prompt = " ".join(f"w{at}" for at in range(30))
    kept = pipe.tokenizer.encode(prompt, with_special_tokens=False).ids[-11:]
    expected = source.generate(features, prompt_ids=torch.tensor([96, *kept]), **settings)[0]
    assert pipe.transcribe(noise(1.3), prompt=prompt, **settings).tokens == expected.tolist()


def test_a_stereo_file_at_another_rate(whisper):
    tone = lambda rate: np.sin(np.arange(rate) * 2000 / rate) * np.hanning(rate)  # noqa: E731
    file = io.BytesIO()
    soundfile.write(file, np.stack([tone(44100)] * 2, 1), 44100, "FLOAT", format="WAV")
    heard = whisper[2].transcribe(file.getvalue(), max_new_tokens=3)
    assert heard == whisper[2].transcribe(tone(RATE), max_new_tokens=3)


@pytest.mark.parametrize(
    ("sound", "settings", "problem"),
    [
        (b"RIFF", {}, "cannot read the sound"),
        ("absent.wav", {}, "absent.wav: cannot read the sound"),
        (np.zeros(0, np.float32), {}, "empty"),
        (np.zeros(9, np.int16), {}, "int16"),
        (np.zeros(9), {"sampling_rate": -1}, "at -1 a second"),
        (np.zeros(9), {"sampling_rate": 2 * 10**9}, "rate from 1 to 1,000,000"),
        (np.zeros(14401), {"sampling_rate": 1}, "at most 4 hours"),
        (np.zeros(9), {"language": "xx"}, "one of de, en, fr"),
    ],
)
def test_bad_input_is_named(whisper, sound, settings, problem):
    with pytest.raises(tc.Error, match=problem):
        whisper[2](sound, **settings)
