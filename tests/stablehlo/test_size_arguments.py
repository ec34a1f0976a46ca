"""Files whose sizes come as scalar arguments."""

import numpy as np
import pytest
from jax_support import arrays

import tilecast as tc

MODULE = """
func.func @ramp(%n: tensor<i64>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %size = stablehlo.reshape %n : (tensor<i64>) -> tensor<1xi64>
  %steps = stablehlo.dynamic_iota %size, dim = 0 : (tensor<1xi64>) -> tensor<?xf32>
  %y = stablehlo.add %steps, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @pairs(%n: tensor<i32>, %x: tensor<?xf32>) -> tensor<?x2xf32> {
  %rows = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %two = stablehlo.constant dense<2> : tensor<1xi32>
  %shape = stablehlo.concatenate %rows, %two, dim = 0
    : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %y = stablehlo.dynamic_reshape %x, %shape : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
"""
(X,) = arrays((6,))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "sizes.mlir").write_text(MODULE)
    return tmp_path / "sizes.mlir"


def test_an_argument_must_equal_the_size_that_it_meets(path, tmp_path):
    tc.compile(path, function="ramp").save(tmp_path / "ramp.tcast")
    program = tc.load(tmp_path / "ramp.tcast")
    for n in (1, 6):
        np.testing.assert_allclose(program(np.array(n), X[:n])[0], X[:n] + np.arange(n), 1e-6)
    with pytest.raises(tc.InputError, match=r"arg0 to equal arg1\.0"):
        program(np.array(5), X)


def test_a_size_that_only_an_argument_gives(path):
    program, three = tc.compile(path, function="pairs"), np.array(3, "int32")
    np.testing.assert_array_equal(program(three, X)[0], X.reshape(3, 2))
    assert tc.verify(program, path, (three, X), function="pairs").passed
    for n in (-3, 0, 4, 2**31 - 1):
        with pytest.raises(tc.InputError, match="arg0"):
            program(np.array(n, "int32"), X)


def test_a_quantised_type_is_refused_by_name(path):
    path.write_text("func.func @main(%x: tensor<2x!quant.uniform<i8:f32, 0.5>>) { return }")
    with pytest.raises(tc.UnsupportedError, match="quantised types"):
        tc.compile(path)
