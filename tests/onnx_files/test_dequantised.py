import numpy as np
import pytest
from graph_support import has_block_float
from onnx_support import assert_matches_onnx_runtime, floats, integers, parsed


@pytest.mark.parametrize(
    ("product", "x", "weight", "axis", "is_in_bytes"),
    [
        ("MatMul", (2, 5, 40), (40, 9), 1, True),
        ("MatMul", (2, 5, 40), (40, 9), 0, False),  # a scale for each step along the depth
        ("Gemm<transB = 1>", (5, 40), (9, 40), 0, True),
        ("Conv<pads = [1, 1, 1, 1], group = 2>", (1, 8, 6, 6), (6, 4, 3, 3), 0, True),
        ("Conv", (1, 8, 6, 6), (6, 8, 1, 1), 1, False),
    ],
)
def test_a_product_of_dequantised_tensors_multiplies_bytes(product, x, weight, axis, is_in_bytes):
    model = parsed(
        f"""(float{[*x]} x) => (y) {{
            q = QuantizeLinear(x, x_scale, x_zero_point)
            left = DequantizeLinear(q, x_scale, x_zero_point)
            right = DequantizeLinear<axis = {axis}>(weight, scale, zero_point)
            y = {product}(left, right)
        }}""",
        x_scale=np.float32(0.02),
        x_zero_point=np.uint8(100),
        weight=integers(-128, 128, *weight, dtype=np.int8),
        scale=floats(weight[axis]),
        zero_point=integers(-128, 128, weight[axis], dtype=np.int8),
    )
    program = assert_matches_onnx_runtime(model, {"x": floats(*x)})
    assert ("byte_matmul" in program.explain()) == (is_in_bytes and has_block_float())
