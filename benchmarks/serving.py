"""The server's speed under many clients, or with --soak its answers and memory under abuse.

The clients run on the server's cores. Run on a quiet machine.
"""

import argparse
import random
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from served import Served, events, post, send, served

import tilecast as tc
from tilecast.bench.generation.llama_cpp import LlamaBuild
from tilecast.runtime.machine import usable_cores

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
NEW_TOKENS, CONVERSATION, PASSAGES, LARGE_REQUESTS = 128, 1000, 320, 6
SENTENCE = "the quick red fox ran over a small hill and saw some old green trees near water"
WORDS = SENTENCE.split()  # each is one token for both models

draw = random.Random(0)


def words(count: int) -> str:
    """Never the same twice, so that no prompt is found in the cache by chance."""
    return " ".join(draw.choices(WORDS, k=count))


def timed(work: Callable[..., object], *arguments: Any) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def chat(server: Served, messages: list[Any], tokens: int) -> tuple[float, str, Any]:
    """The seconds to the first token, the text and the usage."""
    body = {"messages": messages, "max_tokens": tokens, "min_tokens": tokens, "temperature": 0}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    with server.connect() as connection:
        began = time.perf_counter()
        stream = events(post(connection, "/v1/chat/completions", body))
        next(stream)  # the role, which comes with the first token
        seconds = time.perf_counter() - began
        *chunks, last = stream
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    return seconds, text, last["usage"]


def turn(text: str, role: str = "user") -> list[dict[str, str]]:
    return [{"role": role, "content": text}]


def story() -> list[dict[str, str]]:
    return turn(f"Write a story about: {words(8)}")


def decoding_rate(server: Served, clients: int) -> float:
    """New tokens a second, with the time to read the prompts included."""
    chats = [story() for _ in range(clients)]
    with ThreadPoolExecutor(clients) as threads:
        began = time.perf_counter()
        answers = [*threads.map(lambda messages: chat(server, messages, NEW_TOKENS), chats)]
    return sum(usage["completion_tokens"] for *_, usage in answers) / (time.perf_counter() - began)


def two_turns(server: Served) -> tuple[float, float]:
    messages = turn(words(CONVERSATION))
    first, text, _ = chat(server, messages, 16)
    return first, chat(server, messages + turn(text, "assistant") + turn("Go on."), 16)[0]


def llama_cpp_rate(build: LlamaBuild, file: Path, prompt: int, flags: tuple[str, ...]) -> float:
    """For 8 sequences. They share all of their prompt, and no token is chosen, spelled or sent."""
    sizes = "-c", 8 * (prompt + NEW_TOKENS), "-npp", prompt, "-ntg", NEW_TOKENS, "-npl", 8, "-pps"
    usual = "-m", file, "-t", usable_cores(), "-ngl", 0, "--output-format", "jsonl"
    for _ in range(10):  # it prints from a thread that it does not wait for
        report = build.run("llama-batched-bench", *usual, *sizes, *flags)
        if seconds := re.search(r'"t": ([\d.]+),', report):
            return 8 * NEW_TOKENS / float(seconds[1])
    raise SystemExit(report)


def llama_cpp_at_its_best(build: LlamaBuild, file: Path, prompt: int) -> Callable[[], float]:
    """Flash attention and a unified KV cache are each tried on and off."""
    rate = partial(llama_cpp_rate, build, file, prompt)
    settings = product(["-fa"], ["on", "off"], ["-kvu", "-no-kvu"])
    return partial(rate, max(settings, key=rate))


def measure_chats(model: str, rounds: int, llama_cpp: Path | None) -> None:
    with served(model, "--precision", "8bit") as server, tempfile.TemporaryDirectory() as folder:
        contestants = [partial(decoding_rate, server, 1), partial(decoding_rate, server, 8)]
        if llama_cpp:
            (build := LlamaBuild(llama_cpp)).require_native()
            build.quantise(model, "Q8_0", file := Path(folder, "model.gguf"))
            prompt = chat(server, story(), 1)[2]["prompt_tokens"]
            contestants.append(llama_cpp_at_its_best(build, file, prompt))
        decoding_rate(server, 8)
        rates = np.array([[rate() for rate in contestants] for _ in range(rounds)])
        turns = [two_turns(server) for _ in range(rounds)]
    medians, gains = np.median(rates, 0), np.median(rates[:, [1]] / rates, 0)
    print(f"1 client {medians[0]:.0f}, 8 clients {medians[1]:.0f} tokens/s: {gains[0]:.2f}x")
    if llama_cpp:
        print(f"llama.cpp at Q8_0, 8 sequences {medians[2]:.0f} tokens/s: {gains[2]:.2f}x")
    (first, second), gain = np.median(turns, 0) * 1e3, statistics.median(a / b for a, b in turns)
    print(f"first token: first turn {first:.0f} ms, second turn {second:.0f} ms: {gain:.1f}x")


def embed(connection: HTTPConnection, text: str) -> None:
    response = post(connection, "/v1/embeddings", {"input": text, "encoding_format": "base64"})
    answer = response.read()
    assert response.status == 200, answer


def under_load(server: Served, passages: list[str]) -> tuple[float, list[float]]:
    """The seconds that 16 clients take, and those of each query that a 17th sent meanwhile."""
    waiting, is_over, latencies = iter(passages), threading.Event(), []

    def client(_: int) -> None:
        with server.connect() as connection:
            for text in waiting:
                embed(connection, text)

    def probe() -> None:
        with server.connect() as connection:
            while not is_over.wait(draw.uniform(0.05, 0.15)):
                latencies.append(timed(embed, connection, "water"))

    with ThreadPoolExecutor(17) as threads:
        probing = threads.submit(probe)
        try:
            seconds = timed(lambda: [*threads.map(client, range(16))])
        finally:
            is_over.set()
        probing.result()
    return seconds, latencies


def behind_large_requests(server: Served, passages: list[str]) -> list[float]:
    """The seconds of each query in the first moments of several requests of many passages."""
    with ExitStack() as connections:  # they hang up at its end
        for _ in range(LARGE_REQUESTS):
            connection = connections.enter_context(server.connect())
            send(connection, "/v1/embeddings", {"input": passages})
        connection, latencies = connections.enter_context(server.connect()), []
        for _ in range(40):
            latencies.append(timed(embed, connection, "water"))
            time.sleep(draw.uniform(0, 0.05))
    return latencies


def measure_embeddings(model: str, rounds: int) -> None:
    offline = tc.pipeline(model)
    passages = [words(draw.randint(8, 256) - 2) for _ in range(PASSAGES)]
    offline(passages[:32])
    times, idle, busy = [], [], []
    with served(model) as server:
        for _ in range(rounds):
            with server.connect() as connection:
                idle += [timed(embed, connection, "water") for _ in range(100)]
            seconds, latencies = under_load(server, passages)
            times.append((timed(offline, passages), seconds))
            busy += latencies
        behind = behind_large_requests(server, passages)
    (alone, online), share = PASSAGES / np.median(times, 0), np.median([a / b for a, b in times])
    print(f"offline {alone:.1f}, 16 clients {online:.1f} passages/s: {share:.0%}")
    calm, slow = np.median(idle) * 1e3, np.percentile(busy, 95) * 1e3
    print(f"one word: idle {calm:.1f} ms, 95th percentile {slow:.1f} ms: {slow / calm:.1f}x")
    slow = np.percentile(behind, 95) * 1e3
    print(f"one word, behind {LARGE_REQUESTS} requests of {PASSAGES} passages: {slow:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chat-model", default=CHAT_MODEL)
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="of its programs")
    parser.add_argument("--soak", type=float, metavar="MINUTES")
    options = parser.parse_args()
    if options.soak:
        from soak import soak  # it needs torch

        soak(options.soak)
    else:
        measure_chats(options.chat_model, options.rounds, options.llama_cpp)
        measure_embeddings(options.encoder, options.rounds)
