import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tilecast as tc
from tilecast import ops

HEADS, GROUPS, SIZE = 4, 2, 16


def heads(*leading):
    return [torch.randn(*leading, count, SIZE) for count in (HEADS, GROUPS, GROUPS)]


def expected(query, key, value, mask=None, causal=False, window=None, scale=None):
    """For one sequence of [length, heads, size], in float64."""
    behind = torch.arange(len(key) - len(query), len(key))[:, None] - torch.arange(len(key))
    keep = (behind >= 0 if causal else behind == behind) & (behind.abs() < (window or 10**6))
    if mask is not None and mask.dtype == torch.bool:
        keep, mask = keep & mask, None
    bias = torch.where(keep, 0.0 if mask is None else mask, -torch.inf).double()
    tensors = (it.double().transpose(0, 1) for it in (query, key, value))
    result = F.scaled_dot_product_attention(*tensors, bias, scale=scale, enable_gqa=True)
    return result.transpose(0, 1).float()


def assert_close(actual, wanted):
    torch.testing.assert_close(actual.torch(), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"causal": True, "window": 3, "scale": 1.0}, {"window": 4}]
)
def test_attention_to_a_longer_past(options):
    query, key, value = heads(2, 11)
    query, mask = query[:, :7], torch.randn(2, 1, 7, 11)
    wanted = torch.stack(
        [expected(*it, **options) for it in zip(query, key, value, mask, strict=True)]
    )
    tensors = (tc.tensor(it.transpose(1, 2)) for it in (query, key, value))
    actual = ops.attention(*tensors, tc.tensor(mask), heads_first=True, **options)
    assert_close(actual, wanted.transpose(1, 2))


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (None, {}),
        (None, {"causal": True}),
        (None, {"window": 5}),
        (torch.rand(80, 80) < 0.7, {"causal": True, "window": 9}),
        (torch.randn(4, 128, 128), {}),
    ],
)
def test_packed_sequences_attend_only_within_themselves(mask, options):
    tensors = heads(100)
    for lengths in ([70, 1, 0, 25], [25, 25, 25, 25]):
        wanted, start = torch.zeros(100, HEADS, SIZE), 0
        for number, length in enumerate(lengths):
            own = mask if mask is None or mask.ndim == 2 else mask[number]
            own = None if own is None else own[:length, :length]
            rows = slice(start, start := start + length)
            wanted[rows] = expected(*(it[rows] for it in tensors), own, **options)
        operands = [tc.tensor(it) for it in (*tensors, lengths, mask) if it is not None]
        assert_close(ops.packed_attention(*operands, **options), wanted)


def test_packed_attention_stores_nothing_of_tokens_by_tokens():
    graph = tc.Graph()
    x = graph.input("x", ["tokens", HEADS, SIZE])
    graph.output(
        "y", ops.packed_attention(x, x, x, graph.input("lengths", [8], "int32"), causal=True)
    )
    program = tc.compile(graph)
    sizes = program._signature.sizes_for(((50_000, HEADS, SIZE), (8,)))
    assert program._executable.arena_bytes(sizes) < 5 * 50_000 * HEADS * SIZE * 4


@pytest.mark.parametrize("lengths", [[6, 5], [11, 0], [-1, 4], [2**62, 2**62]])
def test_lengths_that_exceed_the_tokens_are_refused(lengths):
    with pytest.raises(tc.InputError, match="length"):
        ops.packed_attention(*map(tc.tensor, heads(10)), tc.tensor(lengths))


TABLE = [[4, 0, 2], [1, 5, -1]]  # the second sequence never reaches its last block


@pytest.mark.parametrize(
    ("paged", "heads_first", "window"), [(True, False, None), (True, True, 3), (False, True, None)]
)
def test_prefill_and_decode_on_a_cache(paged, heads_first, window):
    def laid_out(x):
        return tc.tensor(x.transpose(1, 2) if heads_first else x)

    query, key, value = heads(2, 10)
    shape = (6, 4) if paged else (2, 12)
    caches = [laid_out(torch.full((*shape, GROUPS, SIZE), torch.nan)) for _ in range(2)]
    options = {"block_table": tc.tensor(TABLE) if paged else None, "heads_first": heads_first}
    wanted = torch.stack(
        [expected(*it, None, True, window) for it in zip(query, key, value, strict=True)]
    )

    for starts, length in [([0, 0], 6), ([6, -1], 1), ([7, 6], 1), ([8, 7], 1), ([9, -1], 1)]:
        new = [
            torch.stack([x[at, max(start, 0) :][:length] for at, start in enumerate(starts)])
            for x in (query, key, value, wanted)
        ]
        positions = tc.tensor(starts, "int32")
        for cache, x in zip(caches, new[1:3], strict=True):
            assert ops.write_cache(cache, laid_out(x), positions, **options) is cache
        actual = ops.cached_attention(
            laid_out(new[0]), *caches, positions, window=window, **options
        )
        new[3][torch.tensor(starts) < 0] = 0
        assert_close(actual, laid_out(new[3]).torch())


@pytest.mark.parametrize("dtype", ["float32", "bfloat8_b"])
def test_a_large_cache_is_read_only_up_to_the_last_position(dtype):
    query, key, value = heads(2, 600)
    caches, mask = [tc.tensor(it, dtype) for it in (key, value)], torch.randn(600)
    key, value = (it.torch() for it in caches)

    def attend(positions):
        return ops.cached_attention(
            tc.tensor(query[:, :2]), *caches, positions, mask=tc.tensor(mask)
        )

    step = tc.trace(attend, tc.tensor([0, 0]))
    assert "keys.0" in step.explain()
    for starts in ([0, 70], [598, 3], [-1, -1]):
        wanted = torch.zeros(2, 2, HEADS, SIZE)
        for at, end in ((at, start + 2) for at, start in enumerate(starts) if start >= 0):
            wanted[at] = expected(query[at, :2], key[at, :end], value[at, :end], mask[:end], True)
        assert_close(step(starts), wanted)


@pytest.mark.parametrize("dtype", ["float16", "bfloat8_b"])
def test_slots_are_written_in_the_format_of_the_cache(dtype):
    cache, values = tc.tensor(np.zeros((3, 4, GROUPS, SIZE)), dtype), heads(3)[1]
    address = cache.address
    ops.write_slots(cache, tc.tensor(values), tc.tensor([9, -1, 2]))
    wanted = np.zeros((12, GROUPS, SIZE))
    wanted[[9, 2]] = tc.tensor(values, dtype).numpy()[[0, 2]]
    np.testing.assert_array_equal(cache.numpy().reshape(wanted.shape), wanted)
    assert cache.address == address


@pytest.mark.parametrize(
    ("positions", "table", "message"),
    [
        ([0, 12], [[0, 1, 2], [3, 4, 5]], "a position in the cache"),
        ([0, 8], TABLE, "an entry of the block table.*index -1"),
        ([0, 0], [[0, 1, 2], [6, 4, 5]], "an entry of the block table.*index 6"),
    ],
)
def test_a_bad_place_is_refused_and_nothing_is_written(positions, table, message):
    cache = tc.tensor(torch.zeros(6, 4, GROUPS, SIZE))
    query, key, _ = map(tc.tensor, heads(2, 1))
    with pytest.raises(tc.InputError, match=message):
        ops.write_cache(cache, key, tc.tensor(positions), tc.tensor(table))
    assert not cache.numpy().any()
    with pytest.raises(tc.InputError, match=message):
        ops.cached_attention(query, cache, cache, tc.tensor(positions), tc.tensor(table))
