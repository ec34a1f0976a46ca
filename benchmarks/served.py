"""`tilecast serve` in a process of its own, and a client light enough to share its cores."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPResponse
from typing import Any


@dataclass
class Served:
    process: subprocess.Popen[str]
    port: int
    log: list[str] = field(default_factory=list)  # what it has written since it was ready

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=300))


@contextmanager
def served(*arguments: object, **variables: str) -> Iterator[Served]:
    command = [sys.executable, "-m", "tilecast", "serve", *map(str, arguments), "--port", "0"]
    environment = {name: it for name, it in os.environ.items() if name != "TILECAST_API_KEY"}
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=environment | variables
    )
    try:
        while "Serving at" not in (line := process.stderr.readline()):
            if not line:
                raise SystemExit("the server did not start")
            print(line, end="", file=sys.stderr)
        server = Served(process, int(line.rpartition(":")[2]))
        threading.Thread(target=server.log.extend, args=[process.stderr], daemon=True).start()
        yield server
    finally:
        process.terminate()
        process.wait()


def send(connection: HTTPConnection, path: str, body: Any, key: str = "") -> None:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection.request("POST", path, data, {"Authorization": f"Bearer {key}"} if key else {})


def post(connection: HTTPConnection, path: str, body: Any, key: str = "") -> HTTPResponse:
    send(connection, path, body, key)
    return connection.getresponse()


def events(response: HTTPResponse) -> Iterator[Any]:
    for line in response:
        if line.startswith(b"data: {"):
            yield json.loads(line.removeprefix(b"data: "))
