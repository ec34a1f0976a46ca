"""`tilecast serve`, its page in the manual, and the soak."""

import re
import runpy
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from gguf_support import tiny, write_gguf
from huggingface_hub import try_to_load_from_cache
from serving_support import END, KEY, Site, chat_of, expected_text, serving

import tilecast as tc
from tilecast import Engine, compiler
from tilecast.backends.cpu import jit
from tilecast.cli.main import main

ROOT = Path(__file__).parents[2]
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
from tilecast.cli.main import main
sys.exit(main())
"""


@contextmanager
def started_without_torch(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, "serve", *arguments, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = next(line for line in process.stderr if "Serving at" in line)
            yield process, Site(ready.split()[-1])
        finally:
            process.kill()


@pytest.mark.posix
def test_it_serves_without_torch_and_finishes_after_sigterm(llama, bert, tmp_path, monkeypatch):
    bert.pipeline.save(file := tmp_path / "bert.tcast")
    monkeypatch.setenv("TILECAST_API_KEY", KEY)
    flags = "--name=chat", "--name=embed", "--cache-tokens=300", "--threads=1"
    with started_without_torch(llama.folder, file, *flags) as (process, site):
        assert site.ask("/v1/models", key="other")[0] == 401
        assert site.ask("/embed", {"inputs": "w1"})[0] == 200
        usual = {"model": "chat", "messages": chat_of("Hello")}
        answer = site.client.chat.completions.create(**usual, max_tokens=9)
        stream = site.client.chat.completions.create(
            **usual, max_tokens=300, n=2, logit_bias={END: -100}, stream=True
        )
        process.send_signal(signal.SIGTERM)
        reasons = [chunk.choices[0].finish_reason for chunk in stream]
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert answer.choices[0].message.content == expected_text(llama.source, chat_of("Hello"), 9)
    assert reasons.count("length") == 2


@pytest.mark.slow
def test_it_serves_a_gguf_file(tmp_path):
    file = write_gguf(tmp_path / "m.gguf", source := tiny("llama", num_hidden_layers=1))
    prompt = tc.pipeline(file).tokens_of(chat_of("the hen"))  # the first start needs torch
    logs = source(torch.tensor([prompt])).logits[0, -1].log_softmax(0).topk(3).values
    with started_without_torch(file, "--name=chat") as (_, site):
        chat = partial(
            site.client.chat.completions.create, model="chat", messages=chat_of("the hen")
        )
        (first,) = chat(max_tokens=1, logprobs=True, top_logprobs=3).choices[0].logprobs.content
        schema = {"name": "answer", "schema": {"enum": ["the", "12"]}}
        held = chat(response_format={"type": "json_schema", "json_schema": schema})
    assert [top.logprob for top in first.top_logprobs] == pytest.approx(logs.tolist(), abs=0.02)
    assert held.choices[0].message.content in ('"the"', '"12"')


@pytest.mark.parametrize(
    ("arguments", "variables", "problem"),
    [
        ("a a", {}, "a name of its own"),
        ("a", {"API": ""}, "TILECAST_API_KEY is not a key"),
        ("a --weights-folder .", {}, "a key of its own"),
        ("a --weights-folder .", {"API": "same", "ADMIN": "same"}, "a key of its own"),
        ("a --weights-folder lost", {"ADMIN": "key"}, "no such folder"),
        ("m.gguf", {}, "GGUF"),
        ("a --port 70000", {}, "cannot listen"),
        ("a --port {taken}", {}, "cannot listen"),
    ],
)
def test_a_bad_start(arguments, variables, problem, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.gguf").write_bytes(b"GGUF\3\0\0\0" + bytes(100))
    for name, value in variables.items():
        monkeypatch.setenv(f"TILECAST_{name}_KEY", value)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listed = arguments.format(taken=taken.getsockname()[1]).split()
        assert main(["serve", "--port", "0", *listed]) == 1
    assert problem in capsys.readouterr().err


def test_traffic_compiles_nothing(llama, bert, monkeypatch):
    pipelines = tc.pipeline(llama.folder, precision="8bit"), tc.pipeline(bert.folder)
    with Engine(pipelines[0]) as chat, Engine(pipelines[1]) as embed:
        monkeypatch.setattr(jit, "_link", lambda *_: pytest.fail("a kernel was made"))
        monkeypatch.setattr(compiler, "build", lambda *_: pytest.fail("a graph was compiled"))
        requests = [chat.generate("x" * size, max_new_tokens=3) for size in (1, 2, 64, 700)]
        requests += [embed.embed(["w1 " * size] * size) for size in (1, 7, 60)]
        assert [request.exception() for request in requests] == [None] * 7


@pytest.mark.slow
def test_eight_chats_on_a_real_model():
    if not (folder := try_to_load_from_cache(REAL_MODEL, "model.safetensors")):
        pytest.skip(f"{REAL_MODEL} has not been downloaded")
    folder = Path(folder).parent
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    source = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    topics = "tides", "bread", "owls", "chess", "rust", "rain", "maps", "sleep"
    chats = [chat_of("Be brief. " * 4 * at + f"Explain {it}.") for at, it in enumerate(topics)]
    with Engine(tc.pipeline(folder)) as engine, serving({"chat": engine}) as site:
        create = partial(site.client.chat.completions.create, model="chat", max_tokens=24)
        with ThreadPoolExecutor(8) as threads:
            answers = [*threads.map(lambda chat: create(messages=chat, temperature=0), chats)]
    for chat, answer in zip(chats, answers, strict=True):
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = source.generate(**inputs, max_new_tokens=24)[0, inputs.input_ids.shape[1] :]
        assert answer.choices[0].message.content == tokenizer.decode(
            tokens, skip_special_tokens=True
        )


def test_the_example_in_the_manual(llama, monkeypatch, capsys):
    monkeypatch.setattr("tilecast.pipeline", lambda *_, **__: llama.pipeline)
    page = (ROOT / "docs" / "serving.md").read_text().partition("## The engine")[2]
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    text = expected_text(llama.source, chat_of("Why is the sky blue?"), 40)
    assert capsys.readouterr().out == f"{text}\n{text}"


@pytest.mark.slow
def test_a_short_soak(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    runpy.run_path(str(ROOT / "benchmarks" / "soak.py"))["soak"](minutes=0.3, checks_memory=False)
