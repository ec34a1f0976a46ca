"""A tiny chat model whose tokens are bytes, and a server on loopback."""

import json
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager

import openai
import tokenizers
import torch
import transformers
from tiny_models import from_config

from tilecast.serving.http.app import Settings, application
from tilecast.serving.http.server import Server

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)
CONTEXT, END = 2048, 2
KEY, ADMIN_KEY = "user-key", "admin-key"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def byte_tokenizer():
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: at for at, token in enumerate(["<s>", "<pad>", "</s>", *letters])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=TEMPLATE, **special
    )


def chat_model(seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 259, "max_position_embeddings": CONTEXT}
    return from_config("llama", "AutoModelForCausalLM", **sizes)


def chat_of(text):
    return [{"role": "user", "content": text}]


def expected_text(source, prompt, count):
    """What transformers generates greedily, from a text or from messages."""
    tokenizer = byte_tokenizer()
    if not isinstance(prompt, str):
        prompt = tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    tokens = source.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
    return tokenizer.decode(tokens[0, ids.shape[1] :], skip_special_tokens=True)


class Site:
    def __init__(self, url):
        assert url.startswith("http://127.0.0.1:")
        self.url = url
        self.client = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key=KEY,
            max_retries=0,
            timeout=60,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,  # against the client's own types
        )

    def ask(self, path, body=None, key=KEY):
        """The status and the body, for what the client has no method for."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        request = urllib.request.Request(self.url + path, data, {"Authorization": f"Bearer {key}"})
        try:
            response = _DIRECT.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            is_json = response.headers["content-type"] == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()


@contextmanager
def serving(engines, **settings):
    settings = {"body_bytes": 1 << 20, "max_new_tokens": 4096, "api_key": KEY} | settings
    with closing(Server("127.0.0.1", 0)) as server:
        routes = application(engines, Settings(**settings))
        (thread := threading.Thread(target=server.run, args=[routes])).start()
        try:
            with (site := Site(server.url)).client:
                yield site
        finally:
            server.stop()
            thread.join()


def wait_until(is_true):
    deadline = time.monotonic() + 30
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def stalled(pipeline):
    """Meanwhile its model makes no step."""
    with pipeline._module.weights.lock.writing():
        yield
