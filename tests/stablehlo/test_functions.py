"""JAX functions and exports as users bring them."""

import functools
import re
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_support import (
    arrays,
    assert_matches_xla,
    assert_same_trees,
)

import tilecast as tc

W, B, X, OTHER_W, MORE_X = arrays((4, 3), (3,), (2, 4), (4, 3), (5, 4))


def dense(w, b, x):
    return jnp.tanh(x @ w + b)


def test_weights_bind_the_arguments_of_an_export():
    def model(params, x, *, bias):
        return dense(params["w"], bias, x)

    export = jax.export.export(jax.jit(model))({"w": W}, X, bias=B)
    weights = {0: {"w": W}, "bias": B}
    program = tc.compile(export, weights=weights)
    assert tc.verify(program, export, (X,), weights=weights).passed
    program.update_weights({"arg0.w": OTHER_W})
    assert_same_trees(program(X), dense(OTHER_W, B, X))


@flax.struct.dataclass
class Layer:
    w: np.ndarray
    b: np.ndarray
    gain: int = flax.struct.field(pytree_node=False, default=2)


Result = namedtuple("Result", "y extras")


def nested(layer, batch, *, scale=1.0):
    y = dense(layer.w, layer.b, batch["x"][0]) * scale * layer.gain
    return Result(y, {"sum": y.sum(0), "nothing": None})


def test_a_function_takes_and_gives_pytrees():
    example, other = (Layer(W, B), {"x": [X]}), (Layer(OTHER_W, B), {"x": [MORE_X]})
    program = assert_matches_xla(nested, example, other)
    with pytest.raises(tc.InputError, match="cannot change"):
        program(Layer(W, B, 3), {"x": [X]})


def test_weights_bind_a_functions_pytrees(tmp_path):
    inputs, weights = {"batch": {"x": [X]}, "scale": 0.5}, {"layer": Layer(W, B)}
    program = tc.compile(nested, inputs, weights=weights)
    assert tc.verify(program, nested, inputs, weights=weights).passed
    program.update_weights({"layer.w": OTHER_W})
    assert not tc.verify(program, nested, inputs, weights=weights).passed
    program.save(tmp_path / "nested.tcast")
    result = tc.load(tmp_path / "nested.tcast")({"x": [MORE_X]}, scale=0.5)
    assert_same_trees(result.extras, nested(Layer(OTHER_W, B), {"x": [MORE_X]}, scale=0.5).extras)


def test_a_jitted_function_takes_doubles_as_jax_does():
    assert_matches_xla(jax.jit(lambda x, at: x[at] * 2), (X.astype(float), np.array([1, 0, 1])))


def test_a_length_is_free_up_to_its_table():
    (table,) = arrays((6, 4))
    program = assert_matches_xla(
        lambda x: x + jnp.asarray(table)[: x.shape[1]], arrays((1, 3, 4)), arrays((2, 6, 4))
    )
    with pytest.raises(tc.InputError, match="takes 1 to 6"):
        program(*arrays((2, 7, 4)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[0] == 1 else -x,
        lambda x: x if len(x) != 1 else -x,
        lambda x: x if x.shape == (5, 4) else -x,
        lambda x: x if x.shape[0] == 1.0 else -x,
        lambda x: x if x.shape[0] - 1 else -x,
        lambda x: x if (x.shape[0] + 1) % 2 else -x,
        lambda x: x if not any([x.shape[0] // 2]) else -x,
        lambda x: x if x.shape[0] in {1, 2} else -x,
        lambda x: x * {1: 2}.get(x.shape[0], 3),
    ],
)
def test_a_size_that_the_function_asks_about_is_fixed(function):
    program = assert_matches_xla(function, (X[:1],))
    with pytest.raises(tc.InputError, match="the program takes 1"):
        program(MORE_X)


@pytest.mark.parametrize("length", [5, 6])
def test_only_an_odd_length_is_padded_to_be_even(length):
    def even(x):
        return jnp.pad(x, ((0, 0), (0, 1))) if x.shape[1] % 2 else x

    assert_matches_xla(even, arrays((2, length)), arrays((3, length)))


def test_an_example_and_weights_may_be_big_endian():
    w, b, x = (it.astype(">f4") for it in (W, B, X))
    program = tc.compile(dense, (x,), weights={"w": w, "b": b})
    assert tc.compare(dense(W, B, X), program(x))


def test_an_example_that_cannot_be_used_is_refused():
    with pytest.raises(tc.Error, match="unsupported type str"):
        tc.compile(jnp.negative, (np.array(["text"]),))
    with pytest.raises(tc.ResourceError, match="of memory are needed"):
        tc.compile(lambda x: -x, (np.broadcast_to(X[0, 0], (2**20, 2**30)),))


def test_a_question_with_a_sure_answer_fixes_no_size():
    rows = functools.cache(lambda shape: shape[0])
    assert_matches_xla(lambda x: x * rows(x.shape) if x.shape[0] else -x, (X,), (MORE_X,))


def test_a_branch_on_a_declared_size_is_refused():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), X.dtype)
    with pytest.raises(tc.UnsupportedError, match=r"branches on the symbolic size mod\(n, 2\)"):
        tc.compile(lambda x: x if x.shape[0] % 2 else -x, (spec,))
    assert "__bool__" not in vars(type(spec.shape[0]))


def test_a_comparison_on_another_thread_fixes_no_size():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            assert not pool.submit(lambda: unrelated == 1).result()
        return -x

    (unrelated,) = jax.export.symbolic_shape("n")
    before = type(unrelated).__eq__
    assert_matches_xla(function, (X,), (MORE_X,))
    assert type(unrelated).__eq__ is before


def test_no_size_is_guessed_where_comparisons_cannot_be_seen(monkeypatch):
    (sample,) = jax.export.symbolic_shape("n")
    equals = type(sample).__eq__
    monkeypatch.setattr(type(sample), "__ne__", lambda a, b: not equals(a, b))
    assert_matches_xla(lambda x: x if len(x) != 1 else -x, (X[:1],))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.arcsin(x * 1j).real, r"test_functions.py:\d+.*of complex numbers"),
        (lambda x: jnp.linalg.cholesky(x @ x.T), "lapack"),
        (lambda x: x.astype(jnp.float8_e5m2).astype(x.dtype), "the type f8E5M2"),
        (lambda x: jax.debug.print("{}", x), "callback"),
        (lambda x: x @ x, "JAX cannot trace the function: dot_general"),
    ],
)
def test_what_cannot_be_compiled_is_named(function, message):
    with pytest.raises(tc.Error, match=message):
        tc.compile(function, (X,))


def test_the_example_in_the_manual_runs(capsys):
    page = (Path(__file__).parents[2] / "docs" / "stablehlo.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out == "(5, 4)\nFalse\n"
