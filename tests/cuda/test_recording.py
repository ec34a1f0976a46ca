"""Recordings that fail, and what other threads may do while one is made."""

from concurrent.futures import ThreadPoolExecutor

import torch
from cuda_support import ids
from support import assert_same_results


def test_steps_that_cannot_be_recorded_are_launched(model, program, device, monkeypatch):
    tries = []
    monkeypatch.setattr(device, "record", tries.append)
    for _ in range(9):
        assert_same_results(program(x := ids(2, 3)), model(x))
    assert len(tries) == 2 * 3  # for each of two launch groups, at calls 2, 4 and 8


def test_a_failed_recording_leaves_the_gpu_usable(gpu):
    x = torch.zeros(3, device=gpu.place)
    with gpu.turn():
        assert gpu.record(lambda: x.add_(1).tolist()) is None  # waiting cannot be recorded
        gpu.record(lambda: x.add_(1))()
    assert x.tolist() == [1, 1, 1] and torch.rand(3, device=gpu.place).sum() > 0


def test_other_threads_are_neither_recorded_nor_disturbed(gpu):
    ours, theirs = torch.zeros(2, 3, device=gpu.place)

    def use_every_stream_of_torchs():
        for _ in range(64):
            with torch.cuda.stream(stream := torch.cuda.Stream()):
                theirs.add_(torch.rand(3, device=gpu.place) < 1)
                stream.synchronize()

    def work():
        ours.add_(1)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(use_every_stream_of_torchs).result()

    torch.cuda.synchronize()
    with gpu.turn():
        gpu.record(work)()
    assert ours.tolist() == [1] * 3 and theirs.tolist() == [64] * 3


def test_replays_outlast_torchs_cache(model, program, gpu):
    for _ in range(3):
        program(ids(64, 64))
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    filler = torch.ones(2**26, device=gpu.place)
    assert_same_results(program(x := ids(64, 64)), model(x))
    assert filler.eq(1).all()
