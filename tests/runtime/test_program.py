"""Calling a program: shapes, ownership, bad input, threads and memory."""

import gc
import mmap
import multiprocessing
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import as_module, assert_matches_torch, assert_same_results
from tiny_models import POSITIONS, VOCABULARY, bert, tokens

import tilecast as tc
from tilecast.backends.cpu import jit
from tilecast.runtime import machine
from tilecast.runtime.memory import address_of


@pytest.fixture(scope="module")
def model():
    return bert()


@pytest.fixture(scope="module")
def program(model):
    return tc.compile(model, tokens(1, 12))


def assert_works(program, model, batch=2, length=9):
    inputs = tokens(batch, length)
    assert_same_results(program(**inputs), model(**inputs))


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 12), (5, 2), (3, 67), (2, POSITIONS)])
def test_new_sizes_run_no_llvm(program, model, batch, length, monkeypatch):
    monkeypatch.setattr(jit, "emit_object", lambda code: pytest.fail("LLVM ran again"))
    assert_works(program, model, batch, length)


def test_the_arena_grows_linearly_with_length(program):
    def arena(length):
        return program._executable.arena_bytes(program._signature.bind((), tokens(8, length)).sizes)

    assert arena(128) <= 2 * arena(64)


def test_numpy_in_gives_numpy_out_and_narrower_ids_are_taken(program):
    inputs = tokens(2, 5)
    result = program(inputs["input_ids"].int().numpy(), inputs["attention_mask"].bool().numpy())
    assert isinstance(result.start_logits, np.ndarray)
    np.testing.assert_array_equal(result.start_logits, program(**inputs).start_logits.numpy())


def test_an_argument_at_its_default_may_be_given(program):
    inputs = tokens(2, 5)
    assert torch.equal(program(**inputs, token_type_ids=None)[0], program(**inputs)[0])


def huge(ids):
    return ids[:1].expand(10**11, -1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, ids, mask: p(ids), "missing input 'attention_mask'"),
        (lambda p, ids, mask: p(ids, mask, token_type_ids=ids), "unknown input 'token_type_ids'"),
        (lambda p, ids, mask: p(ids, attention_mas=mask), "did you mean 'attention_mask'"),
        (lambda p, ids, mask: p(ids, mask, input_ids=ids), "'input_ids' was given both"),
        (lambda p, ids, mask: p(*[ids] * 20), "20 inputs were given"),
        (lambda p, ids, mask: p(ids[0], mask), r"'input_ids' has shape \[6\].*2 axes"),
        (
            lambda p, ids, mask: p(ids, mask[:, :4]),
            "'attention_mask' has size 4 on axis 1.*takes 6",
        ),
        (lambda p, ids, mask: p(ids, mask[:1]), "'attention_mask' has size 1 on axis 0"),
        (lambda p, ids, mask: p(ids[:0], mask[:0]), "'input_ids' has size 0 on axis 0"),
        (lambda p, ids, mask: p(ids.float(), mask), "'input_ids' is float32; convert it to int64"),
        (lambda p, ids, mask: p(ids.tolist(), mask), "'input_ids' is a list"),
        (lambda p, ids, mask: p("text", mask), "'input_ids' is str"),
        (lambda p, ids, mask: p(ids.to("meta"), mask), "'input_ids' is on meta"),
        (
            lambda p, ids, mask: p(ids * 0 + VOCABULARY, mask),
            "word_embeddings.*index 99 .* 99 entries.*'input_ids'",
        ),
        (lambda p, ids, mask: p(ids * 0 - 1, mask), "index -1 is outside"),
        (
            lambda p, ids, mask: p(**tokens(1, POSITIONS + 1)),
            "'input_ids' has size 161 .* 1 to 160",
        ),
        (
            lambda p, ids, mask: p(huge(ids), huge(mask)),
            r"'input_ids' of shape \[100000000000, 6\].*smaller batch",
        ),
    ],
)
def test_bad_input_is_named_and_loses_nothing(program, model, call, message):
    with pytest.raises(tc.Error, match=message):
        call(program, *tokens(2, 6).values())
    assert_works(program, model)


@pytest.mark.parametrize(
    "options",
    [
        {"device": "tpu"},
        {"precision": "2bit"},
        {"precision": {"encoder": "16bit"}},
        {"precision": np.ones(3)},
        {"precision": {"*": np.array(["16bit"])}},
        {"skip_padding": np.ones((2, 3), bool)},
        {"skip_padding": torch.ones(2, 3)},
        {"winograd": np.ones(1)},
        {"mask": 3},
        {"threads": 0},
        {"threads": 1.5},
        {"threads": 10**6},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(tc.OptionError, match=next(iter(options))):
        tc.compile(torch.nn.Identity(), (torch.ones(2),), **options)


def test_any_strides_give_the_same_values():
    x = torch.randn(2, 3, 4, 4)
    program = tc.compile(torch.nn.Linear(4, 5), (x,))
    read_only = x.numpy().copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + read_only.tobytes(), np.float32, offset=1).reshape(x.shape)
    for same in (
        x.mT.contiguous().mT,
        torch.stack([x, -x], -1)[..., 0],
        x.contiguous(memory_format=torch.channels_last),
        x.clone().requires_grad_(),
        read_only,
        read_only[::-1].copy()[::-1],
        read_only.astype(">f4"),
        unaligned,
    ):
        np.testing.assert_array_equal(program(same), program(x))


def test_a_result_survives_the_next_call_and_may_feed_it():
    module, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()), torch.randn(3, 4)
    program = tc.compile(module, (x,))
    first = program(x)
    second = program(first)
    assert_same_results((first, second), (module(x), module(module(x))))


def test_a_result_is_never_an_input_or_a_weight():
    weight, x = torch.ones(4), torch.zeros(2, 2)
    program = tc.compile(as_module(lambda x: (x.view(-1), weight)), (x,))
    for result in program(x):
        result += 5
    assert_same_results(program(x), (torch.zeros(4), torch.ones(4)))


def test_the_module_is_neither_watched_nor_kept():
    module, x = torch.nn.Linear(4, 4), torch.randn(3, 4)
    program, expected = tc.compile(module, (x,)), module(x).detach()
    module.weight.data.zero_()
    alive = weakref.ref(module.weight)
    del module
    gc.collect()
    assert alive() is None
    assert_same_results(program(x), expected)


def test_a_dropped_program_frees_its_weights_with_no_collection():
    x = torch.randn(3, 4)
    program = tc.compile(torch.nn.Linear(4, 4), (x,))
    program(x)
    held = [*map(weakref.ref, (program._executable.weights, program._module.weights))]
    gc.disable()
    try:
        del program
        assert [it() for it in held] == [None, None]
    finally:
        gc.enable()


def test_threads_calling_at_once_get_their_own_results(program):
    inputs = [tokens(3, length) for length in range(20, 100, 2)]
    expected = [program(**it).start_logits for it in inputs]
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda it: program(**it).start_logits, inputs)
        assert all(map(torch.equal, results, expected))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.posix
def test_a_forked_child_can_call(program):
    inputs = {name: it.numpy() for name, it in tokens(4, 100).items()}
    expected = program(**inputs).start_logits

    def child():
        np.testing.assert_array_equal(program(**inputs).start_logits, expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.parametrize("limited", ["", "services", "services/ours"])
def test_the_pool_fits_a_control_group(limited, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    (tmp_path / "membership").write_text("0::/services/ours\n")
    (tmp_path / "services/ours").mkdir(parents=True)
    (tmp_path / limited / "cpu.max").write_text("50000 100000\n")
    (tmp_path / limited / "memory.max").write_text("3000\n")
    (tmp_path / limited / "memory.stat").write_text("anon 1000\nfile 1500\n")
    assert (machine.usable_cores(), machine.available_memory()) == (1, 2000)


@pytest.mark.posix  # Windows would fill the file
def test_offsets_have_64_bits(tmp_path):
    rows, width = 2**22 + 3, 1024  # past 2^32 elements, of which two pages exist
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(rows * width * 4)
        table = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32).reshape(rows, width)
    table[2**21 + 1], table[-1] = 7, np.arange(width)
    example = torch.randn(9, width), torch.tensor([1, 2])
    program = assert_matches_torch(lambda x, at: (x[at], x[at, at % 5], x[-1] * 2), example)
    picked, single, last = program(table, np.array([2**21 + 1, rows - 1]))
    np.testing.assert_array_equal(picked, [np.full(width, 7), np.arange(width)])
    np.testing.assert_array_equal(single, [7, (rows - 1) % 5])
    np.testing.assert_array_equal(last, 2 * np.arange(width))


def test_an_address_is_read_as_numpy_gives_it():
    whole = np.arange(12.0).reshape(3, 4)
    for array in whole, whole[1:, 2:], whole[::-1], np.broadcast_to(whole, (2, 3, 4)), whole[:0]:
        assert address_of(array) == array.ctypes.data
