"""Each family of ops against XLA, from files with fixed sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_support import arrays, assert_file_matches_xla, count_steps

import tilecast as tc

INT = "int32"
EDGES = np.array([0.0, -0.0, 0.5, -1.5, 2.5, 3, -27, 1e-30, 7e4, np.inf, -np.inf, np.nan], "f")


def conv(layout=("NHWC", "HWIO", "NHWC"), strides=(1, 1), padding="SAME", **options):
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layout, **options
    )


def pools(x):
    padding = (0, 0), (0, 0), (1, 2), (-1, 1)
    return (
        lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (1, 1, 2, 3), (1, 1, 2, 1), padding),
        lax.reduce_window(x, jnp.inf, lax.min, (2,) * 4, (1,) * 4, "VALID", (1, 2, 1, 1), (1,) * 4),
        lax.reduce_window(x, -jnp.inf, jnp.logaddexp, (1, 2, 1, 2), (1,) * 4, "SAME"),
    )


def windows(x, at):
    numbers = lax.GatherDimensionNumbers((0, 2, 3), (), (2, 0))
    return lax.gather(x, at, numbers, (2, 3, 2), mode="clip")


def scattered_windows(x, at, updates):
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (1, 0))
    return lax.scatter_add(x, at // 2, updates, numbers)


CASES = {
    "bits": (
        lambda a, b: (lax.clz(a), lax.population_count(a), lax.shift_right_logical(a, b), a >> b),
        ((40,), "int16"),
        ((40,), "int16"),
    ),
    "bitcasts": (
        lambda x, b: [
            lax.bitcast_convert_type(*it)
            for it in [(x, "uint8"), (b, INT), (x.astype("bfloat16"), "int16"), (x, "float16")]
        ],
        (3, 5),
        ((3, 4), "uint8"),
    ),
    "powers": (lambda a, b: (abs(a) ** b, a**3.0, a**-2), (30,), (30,)),
    "special": (
        lambda x: (lax.lgamma(x), lax.digamma(abs(x) + 1), lax.erf_inv(jnp.tanh(x)), lax.erfc(x)),
        (3, 9),
    ),
    "padding": (lambda x, fill: lax.pad(x, fill, [(-1, 2, 1), (3, -2, 2)]), (3, 4), ()),
    "slices": (lambda x: (x[1:, ::-2], jnp.roll(x, 2, 1), jnp.tile(x, (2, 1, 2))), (3, 7)),
    "dynamic_slices": (
        lambda x, at: (
            lax.dynamic_slice(x, at, (2, 5, 3)),
            lax.dynamic_update_slice(x, -x[:, :2], at),
            lax.dynamic_update_slice(x, x[:1, :, :2], at),
        ),
        (4, 5, 6),
        ((3,), INT),
    ),
    "subscripts": (
        lambda x, i, j: (x[i], x[:, i], x[i, :, j], x[1:3, j[0]], jnp.take(x, i, 2)),
        (4, 5, 6),
        ((2, 3), INT),
        ((3,), INT),
    ),
    "along_an_axis": (lambda x, i: jnp.take_along_axis(x, i, 1), (4, 12, 6), ((4, 2, 6), INT)),
    "gathered_windows": (windows, (4, 5, 6), ((7, 2), INT)),
    "batched_slices": (
        jax.vmap(lambda x, at: (lax.dynamic_slice(x, [at], [3]), x.at[at].mul(2))),
        (5, 7),
        ((5,), INT),
    ),
    "scatters": (
        lambda x, i, y: (x.at[i].add(y), x.at[i, 2].max(1), x.at[:, 1].set(0), x.at[1, 2].set(5)),
        (6, 19),
        ((20,), INT),
        (20, 19),
    ),
    "scatter_to_a_scalar": (lambda x, y: (x.at[()].set(y), x.at[()].add(y), x.imag), (), ()),
    "scatter_with_a_body": (lambda x, i: x.at[i].apply(jnp.cos), (6, 3), ((9,), INT)),
    "scattered_windows": (scattered_windows, (5, 6), ((30, 2), INT), (30, 2, 3)),
    "products": (
        lambda a, b: (
            jnp.einsum("bij,jbk->kbi", a, b),
            jnp.einsum("bij,jbk->ik", a, b),
            jnp.einsum("bi,bk->bik", a[..., 0], b[0]),
            lax.dot_general(b, a, (((0,), (2,)), ((), ()))),
            a[0, 0] @ b[:, 0, 0],
        ),
        (2, 3, 5),
        (5, 2, 4),
    ),
    "products_of_bytes": (
        lambda a, b: (jnp.dot(a * 14, b * 14, preferred_element_type=INT), (a > 5) @ (b > 5)),
        ((3, 40), "int8"),
        ((40, 5), "int8"),
    ),
    "convolution": (conv(strides=(2, 1), rhs_dilation=(1, 2)), (2, 7, 8, 3), (3, 2, 3, 5)),
    "convolution_cropping": (
        conv(("NCHW", "OIHW", "CNWH"), padding=[(-1, 2), (1, -2)], feature_group_count=2),
        (2, 4, 7, 8),
        (6, 2, 3, 3),
    ),
    "convolution_transposed": (
        conv(strides=(1, 2), padding=[(4, 0), (-1, 5)], lhs_dilation=(2, 3), rhs_dilation=(1, 2)),
        (2, 4, 5, 3),
        (3, 2, 3, 4),
    ),
    "convolution_batch_groups": (conv(batch_group_count=2), (4, 5, 5, 3), (2, 2, 3, 6)),
    "reductions": (
        lambda x: (x.sum((0, 2)), x.argmax(1), x.argmin(), (x > 1).any(0), (x > -1).all(2)),
        (3, 4, 21),
    ),
    "reduction_with_a_body": (lambda x: lax.reduce(x, 0, lax.bitwise_xor, (1,)), ((3, 9), INT)),
    "pools": (pools, (2, 6, 7, 5)),
    "running": (
        lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 1)),
        (4, 9),
    ),
    "sorting": (
        lambda x, y: (jnp.argsort(x, 0), lax.sort((x, y), num_keys=2), lax.top_k(y, 5)),
        ((6, 37), INT),
        (6, 37),
    ),
    "approximate_top": (lambda x: (lax.approx_max_k(x, 3), lax.approx_min_k(x, 2, 0)), (4, 30)),
    "empty": (lambda x: (x[:0], x[:0].sum(0), jnp.concatenate([x[:0], x])), (3, 4)),
    "bfloat_constants": (
        lambda x: [
            x.astype("bfloat16")[:length] + np.append(np.arange(length - 1) / 3, -np.inf).astype(it)
            for length, it in [(5, jnp.bfloat16), (150, jnp.bfloat16)]
        ],
        (150,),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_xla(case, tmp_path):
    function, *specs = CASES[case]
    assert_file_matches_xla(function, arrays(*specs), tmp_path, "text")


@pytest.mark.parametrize(
    "function",
    [
        jnp.sign,
        jnp.cbrt,
        jnp.isfinite,
        jnp.sort,
        lambda x: lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO),
        lambda x: lax.reduce_precision(x, 5, 2),
        lambda x: lax.top_k(x, 12)[1],
        lambda x: jnp.nextafter(x, 1.0).view(INT),
        lambda x: x.astype("int8"),
    ],
)
def test_edge_values(function):
    actual = tc.compile(function, (EDGES,))(EDGES)
    np.testing.assert_allclose(actual, jax.jit(function)(EDGES), rtol=1e-6)


def test_gather_clamps(tmp_path):
    path = tmp_path / "gather.mlir"
    path.write_text("""
      func.func @main(%x: tensor<3xi32>, %at: tensor<4xi64>) -> tensor<4xi32> {
        %y = "stablehlo.gather"(%x, %at) {slice_sizes = array<i64: 1>, dimension_numbers =
          #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>
        } : (tensor<3xi32>, tensor<4xi64>) -> tensor<4xi32>
        return %y : tensor<4xi32>
      }""")
    (picked,) = tc.compile(path)(np.array([10, 20, 30], INT), np.array([-5, 0, 2, 100]))
    assert picked.tolist() == [10, 10, 30, 30]


def test_division_truncates_and_survives_zero():
    a, b = np.array([-7, 7, -7, 7, 5, -(2**31)], INT), np.array([2, 2, -2, -2, 0, -1], INT)
    quotient, remainder = tc.compile(lambda a, b: (lax.div(a, b), lax.rem(a, b)), (a, b))(a, b)
    assert quotient.tolist() == [-3, 3, 3, -3, -1, -(2**31)]
    assert remainder.tolist() == [-1, 1, -1, 1, 5, 0]


def test_a_scatter_whose_tables_depend_on_each_other(tmp_path):
    path = tmp_path / "scatter.mlir"
    path.write_text("""
      !f = tensor<f32>
      !i = tensor<i32>
      func.func @main(%best: tensor<3xf32>, %who: tensor<3xi32>, %at: tensor<5xi32>,
          %bids: tensor<5xf32>, %names: tensor<5xi32>) -> (tensor<3xf32>, tensor<3xi32>) {
        %r:2 = "stablehlo.scatter"(%best, %who, %at, %bids, %names) ({
        ^bb(%a: !f, %m: !i, %b: !f, %n: !i):
          %wins = stablehlo.compare GT, %b, %a : (!f, !f) -> tensor<i1>
          %c = stablehlo.maximum %a, %b : !f
          %o = stablehlo.select %wins, %n, %m : tensor<i1>, !i
          stablehlo.return %c, %o : !f, !i
        }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
            scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
          : (tensor<3xf32>, tensor<3xi32>, tensor<5xi32>, tensor<5xf32>, tensor<5xi32>)
          -> (tensor<3xf32>, tensor<3xi32>)
        return %r#0, %r#1 : tensor<3xf32>, tensor<3xi32>
      }""")
    at, bids = np.array([0, 2, 0, 3, 0]), np.array([2, 1, 5, 9, 3], "f")
    best, who = tc.compile(path)(np.ones(3, "f"), np.full(3, -1), at, bids, np.arange(5))
    assert (best.tolist(), who.tolist()) == ([5, 1, 1], [2, -1, -1])


def test_integer_power(tmp_path):
    path = tmp_path / "power.mlir"
    path.write_text("""
      func.func @main(%a: tensor<6xi32>, %b: tensor<6xi32>) -> tensor<6xi32> {
        %y = stablehlo.power %a, %b : tensor<6xi32>
        return %y : tensor<6xi32>
      }""")
    (powers,) = tc.compile(path)(np.array([-2, 0, 3, -1, 2, 3]), np.array([5, 0, 19, -3, -1, 100]))
    assert powers.tolist() == [-32, 1, 3**19, -1, 0, 3**100 % 2**32 - 2**32]


def test_a_bool_is_one_bit_in_a_bitcast(tmp_path):
    path = tmp_path / "bits.mlir"
    path.write_text("""
      func.func @main(%a: tensor<2x64xi1>, %b: tensor<f32>) -> (tensor<2xi64>, tensor<32xi1>) {
        %x = stablehlo.bitcast_convert %a : (tensor<2x64xi1>) -> tensor<2xi64>
        %y = stablehlo.bitcast_convert %b : (tensor<f32>) -> tensor<32xi1>
        return %x, %y : tensor<2xi64>, tensor<32xi1>
      }""")
    number = np.array([-1.7], "f")
    words, bits = tc.compile(path)(np.arange(64) < [[2], [64]], number.reshape(()))
    assert words.tolist() == [3, -1]
    np.testing.assert_array_equal(bits, np.unpackbits(number.view("u1"), bitorder="little"))


def test_ops_that_jax_does_not_write(tmp_path):
    path = tmp_path / "others.mlir"
    path.write_text("""
      !m = tensor<2x3xf32>
      !v = tensor<3xf32>
      func.func @main(%pair: tuple<!m, !v>, %at: tensor<2x2xi32>)
          -> (tuple<!m, !m>, !m, tensor<2xf32>, tensor<2x2xf32>, !m) {
        %x = stablehlo.get_tuple_element %pair[0] : (tuple<!m, !v>) -> !m
        %v = stablehlo.get_tuple_element %pair[1] : (tuple<!m, !v>) -> !v
        %r = stablehlo.constant dense_resource<gain> : !v
        %sum = chlo.broadcast_add %x, %r : (!m, !v) -> !m
        %wide = stablehlo.broadcast %v, sizes = [2] : (!v) -> !m
        %mapped = "stablehlo.map"(%x, %wide) ({ ^bb(%a: tensor<f32>, %b: tensor<f32>):
          %c = stablehlo.subtract %b, %a : tensor<f32>
          stablehlo.return %c : tensor<f32>
        }) {dimensions = array<i64: 0, 1>} : (!m, !m) -> !m
        %both = stablehlo.tuple %sum, %mapped : tuple<!m, !m>
        %norm:3 = "stablehlo.batch_norm_training"(%x, %r, %v)
          {epsilon = 0.5 : f32, feature_index = 1} : (!m, !v, !v) -> (!m, !v, !v)
        %dot = stablehlo.dot %x, %v : (!m, !v) -> tensor<2xf32>
        %picked = "stablehlo.torch_index_select"(%x, %at) {dim = 1, batch_dims = 1}
          : (!m, tensor<2x2xi32>) -> tensor<2x2xf32>
        %twice = stablehlo.composite "my.twice" %x {decomposition = @twice} : (!m) -> !m
        return %both, %norm#0, %dot, %picked, %twice
          : tuple<!m, !m>, !m, tensor<2xf32>, tensor<2x2xf32>, !m
      }
      func.func private @twice(%x: !m) -> !m {
        %y = stablehlo.add %x, %x : !m
        return %y : !m
      }
      {-# dialect_resources: { builtin: { gain: "0x040000000000803F0000004000008040" } } #-}""")
    (x, v), gain, at = arrays((2, 3), (3,)), np.array([1, 2, 4]), np.array([[2, 0], [1, 1]])
    normed = (x - x.mean(0)) / np.sqrt(x.var(0) + 0.5) * gain + v
    expected = x + gain, v - x, normed, x @ v, np.take_along_axis(x, at, 1), 2 * x
    for ours, theirs in zip(tc.compile(path)(x, v, at), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_running_total_is_linear_work(tmp_path):
    inputs = arrays((3, 50))
    program = assert_file_matches_xla(lambda x: jnp.cumsum(x, 1), inputs, tmp_path)
    assert count_steps(program, "running_sum") == 1
