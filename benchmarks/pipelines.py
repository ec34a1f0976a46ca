"""Saves pipelines of published models, and compares their answers with those of their sources.

The answers come from `--python`, which should be an environment that has no torch.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import soundfile
import soxr
import transformers

import tilecast as tc
from tilecast.hub.loading import silence_transformers

TEXTS = [
    "A compiler writes native code.",
    "東京は日本の首都です。 Привет, мир! 🙂",
    "Tides turn. " * 400,
]
PROMPTS = ["translate English to German: The tide turns twice a day, and", "Привет, 東京"]
PAIRS = [["What does a compiler write?", text] for text in TEXTS]
NEW_TOKENS = 24
ANSWER = """
import json, sys, tilecast as tc
pipe, given = tc.pipeline(sys.argv[1]), json.load(sys.stdin)
if pipe.task == "generation":
    answers = [it.tokens for it in pipe.generate(given, max_new_tokens=int(sys.argv[2]))]
elif pipe.task == "transcription":
    answers = [pipe(it) for it in given]
else:
    answers = pipe(given).tolist()
assert "torch" not in sys.modules
print(json.dumps(answers))
"""


def tokens(name: str, prompts: list[str]) -> list[list[int]]:
    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = "AutoModelForSeq2SeqLM" if has_encoder else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_pretrained(name, dtype="float32")
    tokenizer, found = transformers.AutoTokenizer.from_pretrained(name), []
    for inputs in (tokenizer(prompt, return_tensors="pt") for prompt in prompts):
        (whole,) = model.generate(**inputs, max_new_tokens=NEW_TOKENS).tolist()
        found.append(whole[1 if has_encoder else inputs.input_ids.shape[1] :])
    return found


def transcripts(name: str, paths: list[str]) -> list[str]:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    processor, found = transformers.AutoProcessor.from_pretrained(name), []
    for samples, rate in map(soundfile.read, paths):
        whole = {"truncation": False, "padding": "longest"} if len(samples) > 30 * rate else {}
        sound = soxr.resample(samples.astype(np.float32), rate, 16000)
        inputs = processor(
            sound, sampling_rate=16000, return_tensors="pt", return_attention_mask=True, **whole
        )
        generated = model.generate(**inputs, return_timestamps=bool(whole))
        found += processor.batch_decode(generated, skip_special_tokens=True)
    return found


def vectors(name: str, texts: list[str]) -> Any:
    return sentence_transformers.SentenceTransformer(name).encode(texts)


def scores(name: str, pairs: list[list[str]]) -> Any:
    return sentence_transformers.CrossEncoder(name).predict(pairs)


def main(python: str, sounds: list[str], file: Path) -> None:
    cases: list[tuple[str, Callable[[str, Any], Any], Any]] = [
        ("sentence-transformers/all-MiniLM-L6-v2", vectors, TEXTS),
        ("intfloat/e5-small-v2", vectors, TEXTS),
        ("sentence-transformers/all-mpnet-base-v2", vectors, TEXTS),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", scores, PAIRS),
        ("openai-community/gpt2", tokens, PROMPTS),
        ("google-t5/t5-small", tokens, PROMPTS),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", tokens, PROMPTS),
        ("openai/whisper-tiny", transcripts, sounds),
    ]
    for name, reference, inputs in cases:
        tc.pipeline(name).save(file)
        command = [python, "-c", ANSWER, str(file), str(NEW_TOKENS)]
        actual = json.loads(subprocess.check_output(command, input=json.dumps(inputs).encode()))
        expected = reference(name, inputs)
        if isinstance(expected, np.ndarray):
            print(f"{name}: differs by at most {np.abs(actual - expected).max():.1e}", flush=True)
        else:
            print(f"{name}: {'the same' if actual == expected else (actual, expected)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("sounds", nargs="+", help="files of speech, in one channel")
    options = parser.parse_args()
    silence_transformers()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.python, options.sounds, Path(scratch, "m.tcast"))
