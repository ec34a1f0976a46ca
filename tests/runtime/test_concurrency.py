"""`submit`, Ctrl-C, exit, and the size of the pool."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

import numpy as np
import pytest
import torch
from support import as_module

import tilecast as tc
from tilecast.runtime.concurrency import fulfil, run_to_the_end
from tilecast.runtime.submission import MOST_PENDING, CallQueue

IDS = np.arange(5)


@pytest.fixture(scope="module")
def program():
    return tc.compile(torch.nn.Embedding(50, 4), (IDS,))


def test_submitted_calls_run_in_order_on_the_inputs_as_they_were(program):
    ids, order = IDS.copy(), []
    futures = []
    for turn in range(40):
        ids[:] = turn
        futures.append(program.submit(ids))
        order.append([it.done() for it in reversed(futures)])
    assert all(done == sorted(done) for done in order)
    for turn, future in enumerate(futures):
        np.testing.assert_array_equal(future.result(), program(np.full(5, turn)))


def test_errors_come_through_the_future(program):
    unbound, failing, sound = program.submit(), program.submit(IDS + 50), program.submit(IDS)
    assert "missing input" in str(unbound.exception())
    assert isinstance(failing.exception(), tc.InputError)
    np.testing.assert_array_equal(sound.result(), program(IDS))


def test_a_full_queue_blocks_until_there_is_room(program):
    with program._module.weights.lock.writing():
        futures = [program.submit(IDS) for _ in range(MOST_PENDING)]
        late = threading.Thread(target=lambda: futures.append(program.submit(IDS)))
        late.start()
        late.join(0.2)
        assert late.is_alive()
        assert futures[-1].cancel()
        late.join()
    assert futures[-1].result().shape == (5, 4)


def fill_with_a_callback(queue, start, callback):
    """The first call ends once `start` is set, and the queue behind it is full."""
    first = queue.put(lambda: start.wait(60))
    first.add_done_callback(callback)
    for _ in range(MOST_PENDING - 1):
        queue.put(int)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_callbacks_may_submit_to_full_queues_in_a_ring(count):
    queues, start, results = [CallQueue() for _ in range(count)], threading.Event(), SimpleQueue()

    def submit_more(queue, _):
        for turn in range(40):
            queue.put(partial(results.put, (queue, turn)))

    for at, queue in enumerate(queues):
        fill_with_a_callback(queue, start, partial(submit_more, queues[at - 1]))
    start.set()
    ran = [results.get(timeout=60) for _ in range(40 * count)]
    for queue in queues:
        assert [turn for it, turn in ran if it is queue] == [*range(40)]


def test_a_callback_cannot_wait_for_its_own_queue():
    queue, start, outcome = CallQueue(), threading.Event(), Future()
    fill_with_a_callback(queue, start, lambda _: fulfil(outcome, queue.put(int).result))
    start.set()
    with pytest.raises(tc.UnsupportedError, match="queued behind it"):
        outcome.result(60)
    assert queue.put(int).result() == 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.posix
def test_a_forked_child_can_submit(program):
    program.submit(IDS).result()
    context = multiprocessing.get_context("fork")
    process = context.Process(target=lambda: program.submit(IDS).result(), daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_call_that_would_take_hours(threads):
    def pairs(x):
        return torch.sin(x[:, None] * x[None, :]).sum(1)

    program = tc.compile(as_module(pairs), (torch.ones(3),), threads=threads)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        program(torch.ones(2_000_000))
    x = torch.randn(99)
    assert tc.compare(pairs(x), program(x))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_a_signal_handler_may_call_a_program_in_the_middle_of_another_call():
    script = """
import signal, numpy as np, tilecast as tc
graph = tc.Graph()
graph.output("y", tc.ops.exp(graph.input("x", (300, 300))))
program, x, answers = tc.compile(graph, threads=2), np.ones((300, 300), "f4"), []

def call(*_):
    answers.append(program(x))
    signal.setitimer(signal.ITIMER_REAL, 0.001 * (len(answers) < 50))

own = program(zeros := np.zeros_like(x))
signal.signal(signal.SIGALRM, call)
call()
while len(answers) < 50:
    own = program(zeros)
assert np.allclose(answers, np.e) and np.allclose(own, 1)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_interrupted_work_ends_before_the_interrupt_is_raised():
    hurried, steps = threading.Event(), []

    def work():
        signal.raise_signal(signal.SIGINT)
        steps.append(hurried.wait(60))

    with pytest.raises(KeyboardInterrupt):
        run_to_the_end(work, hurried.set)
    assert steps == [True]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_process_fits_its_one_core_and_exits_with_work_in_flight(program, tmp_path):
    script = """
import os, sys, threading, numpy as np, tilecast as tc
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
program, wide = tc.load(sys.argv[1]), tc.load(sys.argv[1], threads=2)
assert "1 threads" in program.explain()
ids = np.zeros(100_000, int)
threading.Thread(target=lambda: [wide(ids).size for _ in iter(int, 1)], daemon=True).start()
for _ in range(10):
    program.submit(ids).add_done_callback(lambda done: print(done.result().shape))
"""
    program.save(path := tmp_path / "m.tcast")
    ended = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr, ended.stdout.count(b"(100000, 4)")) == (0, b"", 10)
