"""Loops and branches."""

import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_support import (
    arrays,
    assert_file_matches_xla,
    assert_matches_xla,
    assert_same_trees,
    needs_blocks,
    steps_of,
)

import tilecast as tc


def numbers(*values):
    return [(np.array(it, "int32"),) for it in values]


def collatz(start):
    def step(state):
        n, count = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (start, 0))[1]


def recurrent(weights, x):
    def step(hidden, row):
        hidden = jnp.tanh(hidden @ weights["hidden"] + row @ weights["input"])
        return hidden, hidden

    start = jnp.zeros((x.shape[0], len(weights["hidden"])))
    return lax.scan(step, start, x.swapaxes(0, 1))[1].swapaxes(0, 1)


def test_a_loop_runs_as_long_as_the_data_says():
    program = assert_matches_xla(collatz, *numbers(6, 27, 1))
    assert program(np.array(27)) == 111


def test_a_case_out_of_range_takes_the_last_branch(tmp_path):
    path = tmp_path / "case.mlir"
    path.write_text("""
      !i = tensor<i32>
      func.func @main(%n: !i) -> (!i, !i) {
        %ten = stablehlo.constant dense<10> : !i
        %a = "stablehlo.case"(%n) ({ stablehlo.return %ten : !i }, { stablehlo.return %n : !i }, {
          %m = stablehlo.multiply %n, %ten : !i
          stablehlo.return %m : !i
        }) : (!i) -> !i
        %less = stablehlo.compare LT, %n, %a : (!i, !i) -> tensor<i1>
        %b = "stablehlo.if"(%less) ({ stablehlo.return %n : !i }, { stablehlo.return %ten : !i })
          : (tensor<i1>) -> !i
        return %a, %b : !i, !i
      }""")
    program = tc.compile(path)
    results = [tuple(map(int, program(np.int32(n)))) for n in (0, 1, 2, 3, -1)]
    assert results == [(10, 0), (1, 10), (20, 2), (30, 3), (-10, 10)]


def test_carried_values_may_swap_and_be_written_in_place():
    def shuffle(count, a, b):
        def step(at, state):
            a, b, c = state
            written = a.at[at % 5].set(b[0] + a[1])
            return b + c[at % 5], written, lax.dynamic_update_slice(c, a[:2] * c[3], [at])

        return lax.fori_loop(0, count, step, (a, b, a)), a

    a, b = arrays((5, 3), (5, 3))
    before = a.copy()
    assert_matches_xla(
        lambda *it: shuffle(it[0], it[1][:, 0], it[2][:, 0]),
        *((*count, a, b) for count in numbers(3, 0, 8)),
    )
    np.testing.assert_array_equal(a, before)


def test_nested_loops_keep_what_they_share(tmp_path):
    def nested(x, count):
        scale = jnp.cos(x)

        def outer(i, total):
            inner = lax.fori_loop(
                0, i, lambda j, y: jax.nn.softmax(y * scale) + j, jnp.ones_like(x)
            )
            return lax.switch(i % 3, [jnp.sin, lambda it: it + inner, jnp.flip], total)

        return lax.fori_loop(0, count, outer, x)

    assert_file_matches_xla(nested, (*arrays((3, 20)), np.int32(6)), tmp_path)


def test_a_scan_is_optimised_inside_and_takes_any_length(tmp_path):
    # Ten columns fill no CPU's vectors, so packing these matrices always takes a step.
    hidden, input_, x, longer, other = arrays((10, 10), (4, 10), (2, 5, 4), (3, 9, 4), (10, 10))
    weights = {"hidden": hidden / 3, "input": input_}
    program = tc.compile(recurrent, (x,), weights={"weights": weights})
    assert any({"packed_matmul", "tanh"} <= {*step} for step in steps_of(program))
    packing_in_the_loop = tc.compile(recurrent, (weights, x))
    assert len(steps_of(program)) < len(steps_of(packing_in_the_loop))
    assert_same_trees(program(longer), recurrent(weights, longer))
    assert "tanh" in str(program.profile(x))

    program.update_weights({"weights.hidden": other / 3})
    program.save(tmp_path / "scan.tcast")
    expected = recurrent({**weights, "hidden": other / 3}, longer)
    assert_same_trees(tc.load(tmp_path / "scan.tcast")(longer), expected)


@needs_blocks
def test_precision_reaches_into_a_loop():
    w, x = arrays((64, 64), (2, 64))

    def model(x):
        return lax.fori_loop(0, 3, lambda at, x: jax.nn.softmax(x) @ w, x)

    program = assert_matches_xla(model, (x,), tolerance=1e-3, precision="16bit")
    assert not any("packed_matmul" in step for step in steps_of(program))


def test_a_scan_over_layers_is_unrolled():
    def stack(layers, x):
        return lax.scan(lambda x, it: (jax.nn.gelu(x @ it[0] + it[1]), None), x, layers)[0]

    *layers, x = arrays((3, 8, 8), (3, 8), (2, 8))
    program = tc.compile(stack, (x,), weights={"layers": layers})
    assert steps_of(program) == [["packed_matmul", "add", "gelu_tanh"]] * 3
    assert_same_trees(program(x), stack(layers, x))


def test_ctrl_c_stops_an_endless_loop():
    program = tc.compile(
        lambda n: lax.while_loop(lambda it: it != 0, lambda it: it * 3, n), *numbers(0)
    )
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        program(np.array(1))
    assert program(np.array(0)) == 0


def test_skipping_padding_around_a_loop_is_refused():
    def model(x, attention_mask):
        return lax.fori_loop(0, attention_mask.sum(), lambda at, x: x * 2, x)

    with pytest.raises(tc.Error, match="a loop or a branch"):
        tc.compile(model, arrays((2, 3, 4), ((2, 3), "int32")), skip_padding=True)
