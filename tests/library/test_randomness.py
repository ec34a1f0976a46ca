import numpy as np
from graph_support import build, native

from tilecast.ir.dtypes import BF16, F32, I64
from tilecast.ir.interpreter import interpret
from tilecast.library import randomness

SEED, COUNT = ((), I64), 100_000


def draw(function, seed=0):
    return native(build(function, SEED))([np.array(seed)])[0].astype(float)


def test_kernels_give_the_bits_that_the_interpreter_does():
    graph = build(lambda seed: randomness.random_bits(seed, (5, 37)), SEED)
    (ours,), (expected,) = native(graph)([np.array(-3)]), interpret(graph, [np.array(-3)])
    assert np.array_equal(ours, expected) and len(np.unique(ours)) == ours.size


def test_uniform_numbers_fill_the_interval_and_never_reach_one():
    for dtype in F32, BF16:
        numbers = draw(lambda seed, dtype=dtype: randomness.uniform(seed, (COUNT,), dtype))
        counts, _ = np.histogram(numbers, 8, (0, 1))
        assert 0 <= numbers.min() < numbers.max() < 1 and np.allclose(counts, COUNT / 8, 0.04)


def test_normal_numbers_have_the_right_moments_and_seeds_are_independent():
    a, b = (draw(lambda seed: randomness.normal(seed, (COUNT,), F32), seed) for seed in (1, 2))
    assert np.allclose([a.mean(), a.var(), (a**4).mean() / 3], [0, 1, 1], atol=0.03)
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.02 and abs(np.corrcoef(a[1:], a[:-1])[0, 1]) < 0.02


def test_categories_are_drawn_by_their_probabilities():
    graph = build(lambda seed, x: randomness.categorical(seed, x, (COUNT,)), SEED, (4,))
    logits = np.array([0, -np.inf, np.log(3), -np.inf], np.float32)
    (drawn,) = native(graph)([np.array(7), logits])
    assert np.allclose(np.bincount(drawn) / COUNT, [0.25, 0, 0.75], atol=0.01)
