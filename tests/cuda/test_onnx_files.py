"""ONNX files, against ONNX Runtime."""

import numpy as np
from onnx_support import assert_matches_onnx_runtime, floats, integers, parsed

import tilecast as tc
from tilecast.onnx import InferenceSession


def on_the_gpu(model):
    return tc.compile(model, device="cuda")


def test_a_loop_and_a_size_from_data():
    text = """(int64 turns, float[n, 4] x) => (y) {
        last = Loop(turns, "", x) <body = turn (int64 at, bool go, float[n, 4] before)
            => (bool on, float[n, 4] after) { on = Identity(go) after = MatMul(before, w) }>
        y = NonZero(last)
    }"""
    x = floats(3, 4) * [[1], [0], [1]]
    feeds = [{"turns": np.array(turns), "x": x.astype("f4")} for turns in (0, 3)]
    assert_matches_onnx_runtime(parsed(text, w=floats(4, 4)), *feeds, run=on_the_gpu)


def test_quantised_products_have_exact_sums(assert_kernels_compile):
    text = """(float[n, 600] x) => (y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        y = MatMulInteger(q, w, zero)
    }"""
    model = parsed(text, w=integers(0, 256, 600, 20, dtype=np.uint8))
    assert_matches_onnx_runtime(model, {"x": abs(floats(3, 600)) + 9}, run=on_the_gpu)
    assert_kernels_compile()


def test_a_session_takes_the_provider_for_cuda():
    model = parsed("(float[n] x) => (y) { y = Neg(x) }").SerializeToString()
    session = InferenceSession(model, providers=["CUDAExecutionProvider"])
    assert session.get_providers() == ["CUDAExecutionProvider"]
    (y,) = session.run(None, {"x": [1, 2]})
    assert isinstance(y, np.ndarray) and y.tolist() == [-1, -2]
