"""Shapes that a model computes, from its inputs' sizes or from their values."""

import numpy as np
import pytest
from onnx_support import assert_matches_onnx_runtime, floats, interpreted, parsed

import tilecast as tc

LENGTHS = [{"x": floats(2, length)} for length in (1, 4, 7, 12)]


def is_one_segment(program):
    return "the data now gives" not in program.explain()


def test_a_chain_of_shape_gather_and_concat_is_folded():
    model = parsed(
        """(float[batch, length] x) => (y)
        <int64 one = {1}, int64[1] front = {0}, int64[1] rest = {-1}> {
            shape = Shape(x)
            length = Gather(shape, one)
            vector = Unsqueeze(length, front)
            turned = Concat<axis = 0>(vector, rest)
            y = Reshape(x, turned)
        }"""
    )
    assert is_one_segment(assert_matches_onnx_runtime(model, *LENGTHS))


@pytest.mark.parametrize(("factor", "is_folded"), [(0.5, True), (0.3, False)])
def test_floats_are_folded_only_where_they_are_exact(factor, is_folded):
    model = parsed(
        """(float[2, n] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
            length = Shape<start = 1>(x)
            real = Cast<to = 1>(length)
            scaled = Mul(real, factor)
            whole = Ceil(scaled)
            end = Cast<to = 7>(whole)
            y = Slice(x, zero, end, one)
        }""",
        factor=np.float32(factor),
    )
    program = assert_matches_onnx_runtime(model, *LENGTHS, {"x": floats(2, 10)})
    assert is_one_segment(program) == is_folded


def test_slices_of_any_length_match_onnx_runtime():
    random, ends = np.random.default_rng(1), [-(2**63), -9, -3, -1, 0, 2, 5, 2**63 - 1]
    for _ in range(40):
        bounds = {name: [random.choice(ends[1:-1] if name == "a" else ends)] for name in "ab"}
        step = random.choice([1, 2, -1, -3] if bounds["b"] != [ends[-1]] else [1, 2])
        text = "(float[2, n] x) => (y) { y = Slice(x, a, b, axis, step) }"
        model = parsed(text, axis=[1], step=[step], **bounds)
        assert_matches_onnx_runtime(model, *LENGTHS, run=interpreted)


def test_a_pad_that_may_be_negative_cuts():
    model = parsed(
        """(float[2, n] x) => (y) <int64[1] five = {5}, int64[1] one = {1}> {
            length = Shape<start = 1>(x)
            margin = Sub(length, five)
            pads = Concat<axis = 0>(margin, one)
            y = Pad(x, pads, , one)
        }"""
    )
    assert_matches_onnx_runtime(model, *LENGTHS[1:])


def test_axes_that_meet_are_tied_and_checked():
    model = parsed("(float[a, b] x, float[c] z) => (y) { y = Add(x, z) }")
    program = assert_matches_onnx_runtime(model, {"x": floats(2, 3), "z": floats(3)})
    assert repr(program) == "Program(x: float32[a, b], z: float32[b])"
    with pytest.raises(tc.InputError, match="'z' has size 4"):
        program(floats(2, 3), floats(4))


def test_a_table_of_positions_bounds_the_length():
    model = parsed(
        """(float[2, n] x) => (y) <int64[1] zero = {0}> {
            length = Shape<start = 1>(x)
            positions = Slice(table, zero, length)
            y = Add(x, positions)
        }""",
        table=floats(7),
    )
    program = assert_matches_onnx_runtime(model, *LENGTHS[:3])
    with pytest.raises(tc.InputError, match="takes 1 to 7 there"):
        program(**LENGTHS[3])


def test_the_same_mask_gives_one_size():
    model = parsed(
        """(float[2, n] x) => (y) <float zero = {0.0}> {
            mask = Greater(x, zero)
            first = NonZero(mask)
            second = NonZero(mask)
            y = Add(first, second)
        }"""
    )
    program = assert_matches_onnx_runtime(model, *LENGTHS, {"x": -abs(floats(2, 3))})
    assert program.explain().count("the data now gives") == 1


def test_an_example_gives_a_missing_rank_and_allows_an_empty_axis():
    model = parsed("(float[] x) => (y) { y = Relu(x) }")
    with pytest.raises(tc.ModelError, match="no declared rank; give example inputs"):
        tc.compile(model)
    program = tc.compile(model, (floats(0, 2),))
    assert [program(floats(*shape))[0].shape for shape in [(0, 5), (3, 1)]] == [(0, 5), (3, 1)]


def test_an_example_that_broadcasts_a_free_axis_gets_its_own_sizes():
    model = parsed("(float[a] x, float[b] z) => (y) { y = Add(x, z) }")
    x, z = floats(3), floats(1)
    assert np.array_equal(tc.compile(model, (x, z))(x, z)[0], x + z)


def test_a_lone_tensor_is_an_example():
    model, x = parsed("(float[] x) => (y) { y = Neg(x) }"), floats(2, 3)
    assert np.array_equal(tc.compile(model, x)(x)[0], -x)
