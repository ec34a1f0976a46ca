"""Hang-ups, malformed requests, overload and new weights, all at once, on two tiny models.

Each answer must be transformers' own, for one set of weights that was in force during its request.
"""

import copy
import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

import numpy as np
import peft
import psutil
import torch
import transformers
from safetensors.torch import save_file
from served import Served, events, post, send, served

from tilecast.hub.loading import silence_transformers

QUEUE, NEW_TOKENS, KEY = 12, 32, "soak"
MOST_GROWTH = 0.03  # of the resident memory, from the second quarter to the last
SIZES = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 96, "initializer_range": 0.2}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
MALFORMED = [
    (b'{"prompt": ', 400),
    (b"[" * 10_000, 400),
    (b'{"prompt": "\xff"}', 400),
    ({"prompt": "w1", "temperature": "hot"}, 400),
    ({"prompt": [1000]}, 400),
    ({"prompt": "w1 " * 600}, 400),
    ({"prompt": "w1", "model": "other"}, 404),
    (b" " * (2 << 20), 413),
]

_words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *(f"w{at}" for at in range(94))]
TOKENIZER = transformers.BertTokenizer({word: at for at, word in enumerate(_words)})
_opening = random.Random(0).choices(_words[5:], k=300)  # so that prompts share prefixes
TEXTS = [" ".join([*_opening[: at**2 % 300], f"w{at}"]) for at in range(32)]


class Model:
    """Three sets of weights, the right answers for each, and the order of their loading."""

    def __init__(self, name: str, folder: Path, make: Callable[[], Any], answer: Any) -> None:
        first, second = make().eval(), make().eval()
        targets = ["q_proj", "v_proj", "query", "value"]
        lora = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
        adapted = peft.get_peft_model(copy.deepcopy(first), lora)
        adapted.save_pretrained(folder / f"{name}-1")
        for part in (first, TOKENIZER):
            part.save_pretrained(folder / name)
        for version, source in (0, first), (2, second):
            save_file(source.state_dict(), folder / f"{name}-{version}")
        with torch.no_grad():
            sources = first, adapted.merge_and_unload(), second
            self.answers = [[answer(source, text) for text in TEXTS] for source in sources]
        self.name, self.loaded, self.surely_loaded = name, [0], 0

    def answers_since(self, number: int) -> list[list[Any]]:
        return [self.answers[version] for version in self.loaded[number:]]


def continuation(source: Any, text: str) -> str:
    ids = TOKENIZER(text, return_tensors="pt").input_ids
    tokens = source.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS)
    return TOKENIZER.decode(tokens[0], skip_special_tokens=True).removeprefix(text)


def vector(source: Any, text: str) -> Any:
    return source(**TOKENIZER(text, return_tensors="pt"))[0][0].mean(0).numpy()


class Traffic:
    """Each method is one client's turn, and gives the names of what happened."""

    def __init__(self, server: Served, llama: Model, bert: Model) -> None:
        self._server, self._llama, self._bert = server, llama, bert

    def complete(self, draw: random.Random) -> list[str]:
        chosen, since = draw.sample(range(len(TEXTS)), 2), self._llama.surely_loaded
        body = {"prompt": [TEXTS[at] for at in chosen], "max_tokens": NEW_TOKENS}
        is_stream, texts = draw.random() < 0.5, ["", ""]
        with self._server.connect() as connection:
            response = post(connection, "/v1/completions", body | {"stream": is_stream})
            if response.status != 200:
                return _overloaded(response)
            for part in events(response) if is_stream else [json.load(response)]:
                for choice in part["choices"]:
                    texts[choice["index"]] += choice["text"]
        right = ([own[at] for at in chosen] for own in self._llama.answers_since(since))
        return ["right text" if texts in right else "WRONG text"]

    def embed(self, draw: random.Random) -> list[str]:
        count = draw.choice([1, draw.randint(2, 20)])  # a short text alone is a query
        chosen, since = draw.sample(range(len(TEXTS)), count), self._bert.surely_loaded
        with self._server.connect() as connection:
            response = post(connection, "/v1/embeddings", {"input": [TEXTS[at] for at in chosen]})
            if response.status != 200:
                return _overloaded(response)
            rows = [row["embedding"] for row in json.load(response)["data"]]
        right = ([own[at] for at in chosen] for own in self._bert.answers_since(since))
        is_right = any(np.allclose(rows, expected, atol=1e-4) for expected in right)
        return ["right vectors" if is_right else "WRONG vectors"]

    def hang_up(self, draw: random.Random) -> list[str]:
        body = {"prompt": draw.choice(TEXTS), "max_tokens": 400, "stream": draw.random() < 0.5}
        route, body = draw.choice([("/v1/completions", body), ("/embed", {"inputs": TEXTS * 9})])
        with self._server.connect() as connection:
            send(connection, route, body)
            time.sleep(draw.uniform(0, 0.2))
        time.sleep(0.3)
        return ["hang-up"]

    def send_malformed(self, draw: random.Random) -> list[str]:
        body, status = draw.choice(MALFORMED)
        with self._server.connect() as connection:
            response = post(connection, "/v1/completions", body)
            if response.status != status:
                return _overloaded(response)
            assert json.load(response)["error"]["message"]
        time.sleep(0.1)
        return [f"refused with {status}"]

    def overload(self, draw: random.Random) -> list[str]:
        time.sleep(draw.uniform(1, 4))
        draws = [random.Random(draw.random()) for _ in range(3 * QUEUE)]
        with ThreadPoolExecutor(len(draws)) as threads:
            return [name for names in threads.map(self.complete, draws) for name in names]

    def swap(self, draw: random.Random) -> list[str]:
        time.sleep(draw.uniform(0, 2))
        model = draw.choice([self._llama, self._bert])
        model.loaded.append(version := len(model.loaded) % 3)
        with self._server.connect() as connection:
            body = {"model": model.name, "path": f"{model.name}-{version}"}
            status = post(connection, "/admin/weights", body, KEY).status
        model.surely_loaded += 1
        return ["new weights" if status == 200 else f"WRONG status {status} for new weights"]


def _overloaded(response: HTTPResponse) -> list[str]:
    is_clear = response.status == 429 and "queue is full" in json.load(response)["error"]["message"]
    time.sleep(0.05)
    return ["refused with 429" if is_clear else f"WRONG status {response.status}"]


def _gauges(server: Served) -> list[float]:
    with server.connect() as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    wanted = "tilecast_pending", "tilecast_running"
    return [float(line.split()[-1]) for line in lines if line.startswith(wanted)]


def _models(folder: Path) -> tuple[Model, Model]:
    torch.manual_seed(0)
    llama, bert = transformers.LlamaConfig(**SIZES), transformers.BertConfig(**SIZES)
    return (
        Model("llama", folder, lambda: transformers.LlamaForCausalLM(llama), continuation),
        Model("bert", folder, lambda: transformers.BertModel(bert), vector),
    )


def soak(minutes: float, checks_memory: bool = True) -> None:
    """Memory is flat only after the first seconds, in which the caches fill."""
    silence_transformers()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models, flags = _models(folder), ["--name", "llama", "--name", "bert"]
        flags += ["--queue", QUEUE, "--max-body", 1, "--cache-tokens", 1500]
        command = folder / "llama", folder / "bert", *flags, "--weights-folder", folder
        with served(*command, TILECAST_ADMIN_KEY=KEY):
            pass  # so that the one that is measured starts warm, with no torch in its memory
        server = stack.enter_context(served(*command, TILECAST_ADMIN_KEY=KEY))
        traffic, end = Traffic(server, *models), time.monotonic() + minutes * 60

        def client(seed: int, turn: Callable[[random.Random], list[str]]) -> Counter[str]:
            draw, outcomes = random.Random(seed), Counter[str]()
            while time.monotonic() < end:
                outcomes.update(turn(draw))
            return outcomes

        turns = [traffic.complete] * 4 + [traffic.embed] * 2 + [traffic.hang_up] * 2
        turns += [traffic.send_malformed, traffic.overload, traffic.swap]
        with ThreadPoolExecutor(len(turns)) as threads:
            counts, memory = threads.map(client, range(len(turns)), turns), []
            while time.monotonic() < end:
                memory.append(psutil.Process(server.process.pid).memory_info().rss / 2**20)
                time.sleep(0.5)
            outcomes = sum(counts, Counter[str]())
        time.sleep(2)
        left = sum(_gauges(server))

    quarters = [np.median(part) for part in np.array_split(memory, 4)]
    print(*(f"{count:8} {name}" for name, count in sorted(outcomes.items())), sep="\n")
    print("resident MiB, by quarter:", *(f"{size:.1f}" for size in quarters))
    faults = [name for name in outcomes if name.startswith("WRONG")] + server.log
    checks = {
        "memory grew": checks_memory and quarters[3] > quarters[1] * (1 + MOST_GROWTH),
        "requests were left in the queue": left,
        "the server did not end cleanly": server.process.returncode,
    }
    if faults := faults + [fault for fault, is_so in checks.items() if is_so]:
        raise SystemExit("\n".join(faults))
