"""The paged KV cache and state of fixed size, against float64 attention over whole sequences."""

import copy
import multiprocessing
import random

import numpy as np
import pytest
from state_support import HEADS, SIZE, Decoding, attention_program, running_sum_program

import tilecast as tc
from tilecast.ir.ops.paging import PAGE_SLOTS
from tilecast.runtime.kv_cache.sequences import KVCache
from tilecast.runtime.system import map_spare


@pytest.fixture(scope="module")
def program():
    return attention_program()


def pool_of(decoding):
    return decoding.cache.pools["tokens"]


def test_one_step_prefills_some_sequences_and_decodes_others(target, monkeypatch):
    monkeypatch.setenv("TILECAST_TILE", target.name)
    decoding = Decoding(attention_program())
    first, second, third = (decoding.cache.sequence() for _ in range(3))
    decoding.step({first: 63, second: 5})
    decoding.step({first: 1, second: 0, third: 130})
    decoding.step({third: 1, first: 2, second: 1})
    assert [it.length for it in (first, second, third)] == [66, 6, 131]


@pytest.mark.parametrize("seed", range(4))
def test_random_forks_cuts_and_steps(program, seed):
    chance, decoding = random.Random(seed), Decoding(program)
    live = [decoding.cache.sequence()]
    for _ in range(30):
        chosen = chance.sample(live, chance.randint(1, len(live)))
        decoding.step({it: chance.choice([1, 1, 3, 40, 64]) for it in chosen})
        sequence, action = chance.choice(live), chance.random()
        if action < 0.3 and len(live) < 5:
            live.append(decoding.fork(sequence))
        elif action < 0.6:
            decoding.truncate(sequence, chance.randint(0, sequence.length))
    for sequence in live:
        sequence.clear()
    assert pool_of(decoding).pages_in_use == 0


@pytest.mark.parametrize("window", [1, 20, PAGE_SLOTS, PAGE_SLOTS + 1, 150])
def test_a_window_frees_no_page_that_is_still_read(window):
    chance, decoding = random.Random(window), Decoding(attention_program(window), window)
    live, freed = [decoding.cache.sequence()], 0
    for _ in range(60):
        chosen = chance.sample(live, chance.randint(1, len(live)))
        decoding.step({it: chance.choice([1, 1, 3, 40, 64]) for it in chosen})
        pool = decoding.cache.pools["window"]
        held = {page for sequence in live for page in sequence.pages["window"]}
        assert pool.pages_in_use == len(held)
        for tensor in pool.tensors.values():
            tensor[sorted({*range(pool.capacity)} - held)] = np.nan
        sequence, action = chance.choice(live), chance.random()
        freed = max(freed, sequence.freed["window"])
        length = max(sequence.length - chance.choice([1, 30, 64, 100, 200]), 0)
        if action < 0.2 and len(live) < 4:
            live.append(decoding.fork(sequence))
        elif action < 0.5 and sequence.can_keep(length):
            decoding.truncate(sequence, length)
    for sequence in live:
        sequence.clear()
    assert freed and pool.pages_in_use == 0


def test_a_result_does_not_depend_on_what_shares_its_batch(program):
    alone, together = Decoding(program), Decoding(program)
    results = []
    for decoding, others in (alone, []), (together, [77]):
        sequence, rest = decoding.cache.sequence(), [decoding.cache.sequence() for _ in others]
        decoding.step({sequence: 40} | dict(zip(rest, others, strict=True)), seed=1)
        results.append(decoding.step({sequence: 1} | dict.fromkeys(rest, 9), seed=2)[0, :1])
    np.testing.assert_array_equal(*results)


def test_forking_copies_one_page_and_growing_none(program):
    decoding = Decoding(program)
    decoding.step({(sequence := decoding.cache.sequence()): 3 * PAGE_SLOTS + 5})
    pool, twin = pool_of(decoding), decoding.fork(sequence)
    assert pool.pages_in_use == 4
    before = {label: tensor.ctypes.data for label, tensor in pool.tensors.items()}
    decoding.step({sequence: 1, twin: 1})
    assert pool.pages_in_use == 5
    decoding.step({sequence: 10 * PAGE_SLOTS})
    moved = [label for label, tensor in pool.tensors.items() if tensor.ctypes.data != before[label]]
    assert pool.capacity == 16 and not (moved and map_spare(1))


@pytest.mark.posix
def test_a_process_with_many_caches_can_fork(program):
    decodings = [Decoding(program) for _ in range(4)]
    for decoding in decodings:
        decoding.step({decoding.cache.sequence(): 1})
    child = multiprocessing.get_context("fork").Process(target=int)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_pool_that_cannot_set_addresses_aside_moves_its_pages(program, monkeypatch):
    monkeypatch.setattr("tilecast.runtime.device_memory.map_spare", lambda _: None)
    decoding = Decoding(program)
    sequence = decoding.cache.sequence()
    for count in 200, 100, 300:
        decoding.step({sequence: count})


def test_what_a_page_held_before_is_never_seen(program):
    decoding = Decoding(program)
    decoding.step({(sequence := decoding.cache.sequence()): 100})
    decoding.truncate(sequence, 0)
    for tensor in pool_of(decoding).tensors.values():
        tensor[:] = np.nan
    decoding.step({sequence: 3, decoding.cache.sequence(): 70})


def test_a_copy_of_a_cache_goes_on_by_itself(program):
    decoding = Decoding(program)
    decoding.step({(sequence := decoding.cache.sequence()): 70})
    twin = copy.deepcopy(decoding, {id(program): program})
    twin.step({next(iter(twin.tokens)): 5}, seed=1)
    decoding.step({sequence: 2}, seed=2)


@pytest.mark.parametrize("options", [{}, {"mesh": tc.Mesh((2, 2))}])
def test_a_file_holds_the_declared_state(program, tmp_path, options):
    program.save(tmp_path / "step.tcast")
    decoding = Decoding(tc.load(tmp_path / "step.tcast", **options))
    first, second = decoding.cache.sequence(), decoding.cache.sequence()
    decoding.step({first: 70, second: 2})
    decoding.step({first: 1, second: 3})


@pytest.mark.parametrize(
    ("sequences", "counts", "past", "message"),
    [
        (lambda cache: [cache.sequence()], None, 0, "has 1 sequences, and the input has 2"),
        (lambda cache: [cache.sequence()] * 2, None, 0, "different ones"),
        (lambda cache: [cache.sequence(), KVCache().sequence()], None, 0, "of one cache"),
        (lambda cache: [cache.sequence(), cache.sequence()], [1, 4], 0, "2 from 0 to 3"),
        (lambda cache: [cache.sequence(), cache.sequence()], None, 5, "the inputs are for 5"),
    ],
)
def test_a_call_that_does_not_fit_its_sequences_is_refused(
    program, sequences, counts, past, message
):
    x, mask = np.zeros((2, 3, HEADS, SIZE), np.float32), np.ones((2, past + 3), bool)
    with pytest.raises(tc.InputError, match=message):
        program(x, mask, sequences=sequences(KVCache()), counts=counts)


def test_state_of_fixed_size_follows_its_sequence():
    program, cache = running_sum_program(), KVCache()

    def step(sequences, *rows):
        return program(np.array(rows, np.float32), sequences=sequences).tolist()

    first, second = cache.sequence(), cache.sequence()
    assert step([first, second], [1, 2], [10, 20]) == [[0, 0], [0, 0]]
    twin = second.fork()
    assert step([twin, first], [100, 0], [1, 1]) == [[10, 20], [1, 2]]
    first.clear()
    assert step([second, first, twin], [0, 0], [0, 0], [0, 0]) == [[10, 20], [0, 0], [110, 20]]
    assert "copy" not in program.explain()
