"""Branches, loops, functions and random numbers."""

import numpy as np
import pytest
from onnx_support import assert_matches_onnx_runtime, floats, parsed

import tilecast as tc

BRANCHES = """(bool flag, float[n] x) => (y) {{
    y = If(flag) <
        then_branch = a () => (float[] r) {{ r = Mul(x, x) }},
        else_branch = b () => (float[] r) {{ r = {} }}
    >
}}"""


def test_a_branch_reads_outer_values():
    feeds = [{"flag": np.array(flag), "x": floats(5)} for flag in (True, False)]
    assert_matches_onnx_runtime(parsed(BRANCHES.format("Neg(x)")), *feeds)


def test_branches_of_two_shapes_need_their_flag_bound():
    model, x = parsed(BRANCHES.format("Concat<axis = 0>(x, x)")), floats(3)
    with pytest.raises(tc.UnsupportedError, match="bind the input that decides it"):
        tc.compile(model)
    (y,) = tc.compile(model, weights={"flag": np.array(False)})(x)
    assert np.array_equal(y, [*x, *x])


def test_a_branch_on_a_size_that_changes_the_rank_follows_the_example():
    model = parsed(
        """(float[n, 3] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
            rows = Shape<end = 1>(x)
            is_one = Equal(rows, one)
            y = If(is_one) <
                then_branch = a () => (float[] r) { r = Squeeze(x, zero) },
                else_branch = b () => (float[] r) { r = Identity(x) }
            >
        }"""
    )
    program = assert_matches_onnx_runtime(model, {"x": floats(2, 3)}, {"x": floats(9, 3)})
    with pytest.raises(tc.InputError, match=r"the If at \w+ is false"):
        program(floats(1, 3))
    assert tc.compile(model, (floats(1, 3),))(floats(1, 3))[0].shape == (3,)


def test_a_branch_on_a_size_that_suits_only_some_sizes_follows_the_example():
    model = parsed(
        """(float[1, 1, n] x) => (y) <int64[1] two = {2}> {
            length = Shape<start = 2>(x)
            is_long = Greater(length, two)
            y = If(is_long) <
                then_branch = a () => (float[] r) {
                    pooled = MaxPool<kernel_shape = [3]>(x)
                    r = ReduceSum(pooled)
                },
                else_branch = b () => (float[] r) { r = ReduceSum(x) }
            >
        }"""
    )
    assert_matches_onnx_runtime(model, {"x": floats(1, 1, 5)})
    short = floats(1, 1, 2)
    np.testing.assert_allclose(tc.compile(model, (short,))(short)[0], short.sum(), 1e-6)


def test_a_loop_stacks_its_outputs_until_its_condition_fails():
    model = parsed(
        """(int64 most, float[n] x) => (last, all) <bool go = {1}, float limit = {50.0}> {
            last, all = Loop(most, go, x) <body = b (int64 i, bool c, v) => (more, w, row) {
                w = Add(v, v)
                row = Neg(w)
                size = ReduceL1<keepdims = 0>(w)
                more = Less(size, limit)
            }>
        }"""
    )
    feeds = [{"most": np.array(most), "x": floats(3)} for most in (1, 2, 2**62)]
    assert_matches_onnx_runtime(model, *feeds)


def test_a_scan_runs_along_any_axis_in_either_direction():
    model = parsed(
        """(float[2] start, float[2, n] x) => (last, all) {
            last, all = Scan(start, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1],
                body = b (float[2] total, float[2] row) => (float[2] sum, float[2] out) {
                    sum = Add(total, row)
                    out = Tanh(sum)
                }
            >
        }"""
    )
    assert_matches_onnx_runtime(model, *({"start": floats(2), "x": floats(2, n)} for n in (1, 6)))


def test_a_value_that_grows_in_a_loop_is_refused():
    model = parsed(
        """(int64 most, float[n] x) => (y) {
            y = Loop(most, , x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
                d = Identity(c)
                w = Concat<axis = 0>(v, v)
            }>
        }"""
    )
    with pytest.raises(tc.UnsupportedError, match="a value of a loop changes"):
        tc.compile(model)


def test_local_functions_pass_attributes_on():
    model = parsed(
        """(float[n] x) => (y) {
            a = local.Outer<slope = 0.5>(x)
            y = local.Outer(a)
        }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Outer <slope: float = 3.0> (x) => (y) { y = local.Inner<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["" : 18]>
        Inner <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }"""
    )
    x = floats(9)
    assert np.allclose(tc.compile(model)(x)[0], np.where(x > 0, x, 1.5 * x))


def test_an_op_with_no_translation_takes_the_standards_function_body():
    model = parsed("(float[n, 4] x) => (y) { y = Shrink<lambd = 0.3, bias = 0.1>(x) }")
    assert_matches_onnx_runtime(model, {"x": floats(5, 4)})


def test_random_numbers_differ_by_node_by_turn_and_by_the_seed_weight():
    model = parsed(
        """(float[n] x) => (a, b, all) <int64 turns = {2}> {
            a = RandomNormalLike<mean = 5.0>(x)
            b = RandomNormalLike<mean = 5.0>(x)
            all = Loop(turns, "") <body = b (int64 i, bool c) => (bool d, float[n] row) {
                d = Identity(c)
                row = RandomUniformLike<low = 4.0, high = 6.0>(x)
            }>
        }"""
    )
    program, x = tc.compile(model), floats(4000)
    first = np.vstack(program(x))
    assert np.array_equal(first, np.vstack(program(x)))
    program.update_weights({"random_seed": np.array(1)})
    draws = np.vstack([first, *program(x)])
    assert np.allclose(draws.mean(1), 5, atol=0.1)
    assert np.allclose(np.corrcoef(draws), np.eye(8), atol=0.1)


WINDOWS = """(float[9] x, int64[2] at) => (y)
<int64 turns = {{2}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] width = {{3}}> {{
    y = Loop(turns, "") <body = b (int64 i, bool c) => (bool d, float[] window) {{
        d = Identity(c)
        places = Add(at, i)
        start = Gather(places, zero)
        base = Gather(places, {})
        end = Add(base, width)
        window = Slice(x, start, end)
    }}>
}}"""


def test_a_slice_in_a_loop_has_a_fixed_width_only_if_its_end_follows_from_its_start():
    feed = {"x": floats(9), "at": np.array([1, 4])}
    assert_matches_onnx_runtime(parsed(WINDOWS.format("zero")), feed)
    with pytest.raises(tc.UnsupportedError, match="cannot come from data inside a loop"):
        tc.compile(parsed(WINDOWS.format("one")))
