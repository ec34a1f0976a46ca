"""The thread pool: short calls cut in on long ones, and each worker has a seat of its own."""

import ctypes
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import as_module

import tilecast as tc
from tilecast.backends.cpu import abi, scheduler
from tilecast.backends.cpu.pool import Pool

KERNEL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
LONG = 10**10


def run(pool, command, count, work):
    """Calls `command` with each number in turn, as a kernel with no tasks. It may give a jump."""
    table = np.zeros(abi.HEADER_WORDS, np.int64)

    @KERNEL
    def kernel(_, number, task, worker):
        table[abi.SKIPPED] = command(number) or 0
        return 0

    address = ctypes.cast(kernel, ctypes.c_void_p).value
    commands = np.array([(address, number) for number in range(count)], np.int64)
    return pool.run(commands.ctypes.data, count, table.ctypes.data, 2, work)


def order_of(works):
    """During each command of a long call, another call comes, with one of these works."""
    pool, order, others = Pool(), [], []

    def command(number):
        order.append(number)
        others.append(threads.submit(run, pool, lambda _: order.append("other"), 1, works[number]))
        deadline = time.monotonic() + (30 if 2 * works[number] < pool._allowance else 0.05)
        while not pool._state[scheduler.PAUSE] and time.monotonic() < deadline:
            time.sleep(0.001)

    with ThreadPoolExecutor(len(works)) as threads:
        assert run(pool, command, len(works), LONG) == len(works)
    assert [other.result() for other in others] == [1] * len(works)
    return order


def test_a_short_call_cuts_in_and_a_long_one_waits():
    assert order_of([1, LONG, 1, LONG]) == [0, "other", 1, 2, "other", 3, "other", "other"]


def test_calls_that_cut_in_add_up_to_less_than_the_long_one():
    assert order_of([LONG * 3 // 10] * 4) == [0, "other", 1, "other", 2, 3, "other", "other"]


def test_a_pause_keeps_its_place_in_a_loop():
    pool, order, jumps = Pool(), [], iter([0, 0, -3, 1, -2, 0, 0, 0])

    def command(number):
        order.append(number)
        pool._state[scheduler.PAUSE] = 1
        return next(jumps)

    assert run(pool, command, 4, LONG) == 4 and order == [0, 1, 2, 0, 2, 1, 2, 3]


def test_an_interrupt_while_a_worker_starts_leaves_it_alone_in_its_seat(monkeypatch):
    """Two in one seat would share their scratch memory."""
    pool, start, workers = Pool(), threading.Thread.start, []

    def interrupted_start(thread):
        start(thread)
        if thread.name == "tilecast-1":
            workers.append(thread)
            if len(workers) == 1:
                signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    with pytest.raises(KeyboardInterrupt):
        run(pool, lambda _: 0, 1, 1)
    assert run(pool, lambda _: 0, 1, 1) == 1 and len(workers) == 1


def test_a_paused_call_gives_the_same_bits():
    def chain(x, weight):
        for _ in range(30):
            x = torch.tanh(x @ weight)
        return x

    torch.manual_seed(0)
    x, weight, is_over = torch.randn(200, 128), torch.randn(128, 128) / 8, threading.Event()
    long = tc.compile(as_module(chain), (x, weight), threads=2)
    short = tc.compile(as_module(torch.matmul), (x, weight), threads=2)
    expected = long(x, weight), short(x, weight)

    def cut_in():
        while not is_over.wait(0.0005):
            assert torch.equal(short(x, weight), expected[1])

    with ThreadPoolExecutor(1) as threads:
        cutting = threads.submit(cut_in)
        try:
            assert all(torch.equal(long(x, weight), expected[0]) for _ in range(20))
        finally:
            is_over.set()
        cutting.result()
