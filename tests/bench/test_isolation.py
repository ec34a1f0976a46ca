import os
import time
from contextlib import closing

import pytest

import tilecast as tc
from tilecast.bench.isolation import Isolated


def test_a_file_runs_in_processes_of_its_own_beside_xla(bench, suite, saved_entries):
    status, printed = bench(*suite, "--name", "FILE_BATCH2", "--all", "--peer", "xla")
    (entry,) = saved_entries()
    assert status == 0 and "times as fast as xla float32" in printed
    assert entry.reference == "xla"
    for run in entry.runs:
        assert len(run.seconds) == 2 and run.error < 1e-6 and run.peak_bytes > 0


@pytest.mark.parametrize(
    ("work", "most_bytes", "message"),
    [(os._exit, None, "crashed"), (time.sleep, 1e6, "more than 1.0 MB"), (len, None, "no len")],
)
def test_what_goes_wrong_in_a_process_is_an_error(work, most_bytes, message, tmp_path):
    with (
        closing(Isolated(100, {}, tmp_path / "log", most_bytes)) as process,
        pytest.raises(tc.Error, match=message),
    ):
        process.ask(work)
