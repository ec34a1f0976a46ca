"""Keys, limits, hang-ups and metrics."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving_support import END, KEY, expected_text, serving, stalled, wait_until

from tilecast import Engine
from tilecast.pipelines.generation.job import Job

ENDLESS = {"prompt": "a", "max_tokens": 2000, "logit_bias": {END: -100}}

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on /v1/completions


def metric(site, name, **labels):
    families = text_string_to_metric_families(site.ask("/metrics")[1])
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextmanager
def unfinished_request(site, body, missing=0):
    data = json.dumps(body).encode()
    head = f"POST /v1/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\n"
    with socket.create_connection(("127.0.0.1", int(site.url.rpartition(":")[2])), 30) as peer:
        peer.sendall(f"{head}Content-Length: {len(data) + missing}\r\n\r\n".encode() + data)
        yield peer


def test_only_health_needs_no_key(site):
    with pytest.raises(openai.AuthenticationError):
        site.client.with_options(api_key="other").models.list()
    paths = "/health", "/metrics", "/v1/models"
    assert [site.ask(path, key="clé")[0] for path in paths] == [200, 401, 401]
    assert site.ask("/embed", {"inputs": "a"}, key="")[0] == 401


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/completions", b"{", 400),
        ("/v1/completions", b"[]", 400),
        ("/v1/completions", b'{"prompt": "\xff"}', 400),
        ("/v1/completions", b'{"prompt": "\\ud800"}', 400),
        ("/v1/completions", b'{"prompt": "a", "top_p": NaN}', 400),
        ("/v1/completions", b'{"prompt": [99999999999999999999999]}', 400),
        ("/v1/completions", b"[" * 100_000, 400),
        ("/v1/completions", {"prompt": ""}, 400),
        ("/v1/completions", {"prompt": ["a", "b"], "n": 65}, 400),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, 400),
        ("/v1/completions", {"prompt": "a", "model": "other"}, 404),
        ("/v1/completions", None, 405),
        ("/admin/weights", {"path": "a"}, 404),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_every_refusal_is_an_error_object(site, path, body, status):
    actual, answer = site.ask(path, body)
    assert (actual, answer["error"].keys()) == (status, {"message", "type", "param", "code"})


def test_a_large_body_is_refused_before_it_has_come(site):
    with pytest.raises(openai.APIStatusError, match=r"413.*over 1,048,576 bytes"):
        site.client.completions.create(model="tiny/llama", prompt="a" * 2_000_000)
    with unfinished_request(site, {}, missing=1 << 40) as peer:
        assert peer.recv(12) == b"HTTP/1.1 413"


def test_headers_that_never_end(site):
    with socket.create_connection(("127.0.0.1", int(site.url.rpartition(":")[2])), 30) as peer:
        peer.sendall(b"GET /health HTTP/1.1\r\nLong: " + b"a" * 17_000)
        assert peer.recv(12) == b"HTTP/1.1 400"


def test_a_body_that_never_comes(site, monkeypatch):
    monkeypatch.setattr("tilecast.serving.http.endpoint._SECONDS_FOR_A_BODY", 0.05)
    with unfinished_request(site, {}, missing=1) as peer:
        assert peer.recv(12) == b"HTTP/1.1 408"


def test_a_full_queue_refuses_and_recovers(llama):
    def text():
        return site.client.completions.create(model="m", prompt="a", max_tokens=99).choices[0].text

    with (
        Engine(llama.pipeline, queue=2) as engine,
        serving({"m": engine}, max_new_tokens=5) as site,
        ThreadPoolExecutor() as threads,
    ):
        with stalled(llama.pipeline):
            accepted = [threads.submit(text) for _ in range(2)]
            wait_until(lambda: metric(site, "tilecast_pending_requests") == 2)
            with pytest.raises(openai.RateLimitError) as caught:
                text()
        assert caught.value.response.headers["retry-after"] == "1"
        texts = [*(future.result() for future in accepted), text()]
        assert texts == [expected_text(llama.source, "a", 5)] * 3
        assert metric(site, "tilecast_requests_total", status="429") == 1
        assert metric(site, "tilecast_tokens_total", model="m", kind="generated") == 15


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_frees_its_place(site, llama, stream):
    scheduler, before = llama.pipeline.scheduler, site.engine.batcher.tokens["generated"]
    with unfinished_request(site, ENDLESS | {"stream": stream, "n": 40}):
        wait_until(lambda: any(job.generated for job in scheduler.running))
    wait_until(lambda: scheduler.is_idle and not len(site.engine.admission))
    assert site.engine.batcher.tokens["generated"] - before < 40 * 1000
    assert metric(site, "tilecast_requests_total", status="499") >= 1


def test_a_fault_ends_its_stream_with_an_error_and_logs_no_prompt(site, monkeypatch, caplog):
    def advance(job, logits):
        if len(job.generated) == 20:
            raise ValueError(secret)
        return original(job, logits)

    secret, original = "confidential", Job.advance
    monkeypatch.setattr(Job, "advance", advance)
    body = ENDLESS | {"prompt": secret}
    assert site.ask("/v1/completions", body)[0] == 500
    status, events = site.ask("/v1/completions", body | {"stream": True})
    assert status == 200 and "server_error" in events.split("data: ")[-1]
    assert "ValueError" in caplog.text and secret not in caplog.text
    assert site.ask("/v1/completions", {"prompt": "a"})[0] == 200
