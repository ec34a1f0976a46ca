import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import tilecast as tc
from tilecast.bench import store

SQUARE = b"""\
func.func @main(%x: tensor<2xbf16>) -> tensor<2xbf16> {
  %y = stablehlo.multiply %x, %x : tensor<2xbf16>
  return %y : tensor<2xbf16>
}
"""


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves a module at /1.mlir, half of one at /2.mlir and a web page at /3.mlir."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            bodies = {
                "/1.mlir": SQUARE,
                "/2.mlir": SQUARE[:40],
                "/3.mlir": b"<html>".ljust(len(SQUARE)),
            }
            if self.path not in bodies:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(SQUARE)))
            self.end_headers()
            return self.wfile.write(bodies[self.path])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_batch_sizes_share_one_copy_of_the_weights():
    def export(batch, weight):
        return store.export(lambda w, x: x @ w, weight, [np.ones((batch, 2), "f4")])

    weight = np.arange(4, dtype="f4").reshape(2, 2)
    one, two, other = export(1, weight), export(2, weight), export(1, weight.T)
    assert one.path != two.path and one.weights == two.weights != other.weights
    (product,) = tc.compile(other.path, weights=other.weights)(np.ones((1, 2), "f4"))
    assert product.tolist() == [[1, 5]]


def test_failed_downloads_are_reported_and_the_rest_go_on(bench, quick, server, saved_entries):
    root = f"http://127.0.0.1:{server.server_port}"
    Path("urls.toml").write_text(
        f"""format = 1
        [[family]]
        id = "served"
        name = "URL${{batch_size}}"
        source.url = "{root}/${{batch_size}}.mlir"
        inputs = ["2xbf16"]
        batch_sizes = [4, 3, 2, 1]"""
    )
    for _ in range(2):
        flags = "--suite urls.toml --peer none --rounds 1 --results results.json"
        status, printed = bench(*flags.split())
    absent, page, cut_short, whole = saved_entries()
    assert status == 1 and "3 failed, of 4" in printed
    assert absent.failure == f"{root}/4.mlir: the download failed: 404 Not Found"
    assert "not valid StableHLO" in page.failure
    assert cut_short.failure.startswith(f"{root}/2.mlir: the download failed: IncompleteRead")
    assert whole.finished[0].error == 0
    assert (server.asked.count("/1.mlir"), server.asked.count("/2.mlir")) == (1, 2)
