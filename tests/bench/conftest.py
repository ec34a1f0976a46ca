import pytest

from tilecast.bench import contestant, runner
from tilecast.cli.main import main


class InThisProcess:
    """Stands in for `Isolated`, where a test is not about isolation: imports take seconds."""

    def __init__(self, held, *_):
        self.held = held

    def ask(self, method, *args):
        return method(self.held, *args)

    def close(self):
        pass


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(runner, "Isolated", InThisProcess)
    monkeypatch.setattr(runner, "_SETTLE", 0)
    monkeypatch.setattr(contestant, "_SHORTEST_TURN", 1e-9)
    monkeypatch.setenv("PJRT_NPROC", "1")  # so that the XLA peer's setting is undone


@pytest.fixture
def bench(capsys, tmp_path, monkeypatch):
    """Runs `tilecast bench` in an empty folder, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["bench", "--threads", "1", *map(str, arguments)])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
