import os
import random

import numpy as np
import onnx
import pytest
from onnx_support import floats, interpreted, one_node, parsed, saved

import tilecast as tc
from tilecast.frontends.onnx.sources import open_onnx


def linear():
    return parsed("(float[n, 4] x) => (y) { p = MatMul(x, w) y = Softmax(p) }", w=floats(4, 3))


def with_external_data(folder, location="weights.bin"):
    path = saved(
        linear(), folder, save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_every_truncation_is_refused(tmp_path):
    model = linear()
    del model.opset_import[1:]
    whole, path = model.SerializeToString(), tmp_path / "model.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(tc.FileError, match=r"model\.onnx: this is"):
            tc.compile(path)


def test_changed_bytes_give_only_errors_of_ours():
    model, _ = one_node("Conv", floats(1, 2, 5), floats(2, 2, 1), pads=[1, 0], auto_pad="NOTSET")
    whole, choose = model.SerializeToString(), random.Random(0)
    for _ in range(1500):
        data = bytearray(whole)
        data[choose.randrange(len(data))] = choose.choice([0, 1, 2, 8, 9, 127, 200, 255])
        try:
            interpreted(open_onnx(bytes(data)))
        except tc.Error as error:
            assert error.problem


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"version https://git-lfs.github.com/", "a Git LFS pointer"), (b"\xff" * 99, "not an ONNX")],
)
def test_a_foreign_file_is_named(content, message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(tc.FileError, match=message):
        tc.compile(path)


def test_external_data_must_be_there_and_whole(tmp_path):
    path = with_external_data(tmp_path)
    assert np.allclose(tc.compile(path)(floats(2, 4))[0].sum(1), 1)
    os.truncate(tmp_path / "weights.bin", 40)
    with pytest.raises(tc.FileError, match="ends before the tensor 'w' does"):
        tc.compile(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(tc.FileError, match=r"'weights\.bin' is missing"):
        tc.compile(path)


@pytest.mark.posix
@pytest.mark.parametrize("location", ["../other.bin", "{folder}/other.bin", "link.bin"])
def test_external_data_may_not_leave_the_folder(location, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "other.bin").write_bytes(bytes(48))
    (folder / "link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(tc.FileError, match="outside the model's folder"):
        tc.compile(with_external_data(folder, location.format(folder=tmp_path)))


@pytest.mark.posix
def test_a_model_and_its_data_may_both_be_links_into_one_folder(tmp_path):
    for name in "blobs", "snapshot":
        (tmp_path / name).mkdir()
    with_external_data(tmp_path / "blobs")
    for name in "model.onnx", "weights.bin":
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert tc.compile(tmp_path / "snapshot" / "model.onnx")(floats(2, 4))[0].shape == (2, 3)


FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]> F{} (x) => (y) {{ {} }}'
DOUBLING = " ".join(
    FUNCTION.format(n, f"a = local.F{n + 1}(x) y = local.F{n + 1}(a)") for n in range(21)
)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{ a = Add(x, y) y = Relu(a) }", "a cycle through"),
        ("{ y = Add(x, nowhere) }", "no node or input gives 'nowhere'"),
        ("{ y = Relu(x) y = Neg(x) }", "two nodes give the value 'y'"),
        ("{ a = local.A(x) b = SequenceLength(a) y = Novel(b) }", "local.A, SequenceLength, Novel"),
        ("{ y = Cast<to = 17>(x) }", "float8e4m3fn are not supported"),
        ("{ y = Softmax<axis = 3>(x) }", "has no axis 3"),
        ("{ y = Softmax<axis = 1.5>(x) }", "no attribute axis of that type"),
        ("{ y = Add(x) }", "does not take 1 operands"),
        ("{ y = com.microsoft.Gelu<novel = 1>(x) }", "the attribute novel is not supported"),
        ("<int64[1] s = {9000000000000000}> { y = ConstantOfShape(s) }", "over 256 TiB"),
        ("{ y = local.F0(x) }" + FUNCTION.format(0, "y = local.F0(x)"), "recursive, or nested"),
        ("{ y = local.F0(x) }" + DOUBLING, "over 1,000,000 nodes"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_graph_is_refused_with_its_cause(body, message):
    with pytest.raises(tc.Error, match=message):
        tc.compile(parsed(f"(float[n] x) => (y) {body}"))


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_out_of_range_is_refused(opset):
    with pytest.raises(tc.UnsupportedError, match=f"has opset {opset}, and 7 to"):
        tc.compile(parsed("(float[n] x) => (y) { y = Relu(x) }", opset))


@pytest.mark.parametrize(
    ("spelling", "name"), [("string[n]", "string"), ("seq(float[n])", "sequence")]
)
def test_an_input_that_is_no_tensor_of_numbers_is_refused(spelling, name):
    with pytest.raises(tc.UnsupportedError, match=name):
        tc.compile(parsed(f"({spelling} x) => (y) {{ y = Identity(x) }}"))


def test_nodes_need_not_be_in_order():
    model = parsed("(float[n] x) => (y) { y = Neg(a) unused = Novel(x) a = Abs(x) }")
    assert interpreted(model)(x=np.float32([2, -3]))[0].tolist() == [-2, -3]


def test_an_index_out_of_range_fails_the_call():
    program = tc.compile(parsed("(int64[n] i) => (y) { y = Gather(table, i) }", table=floats(4, 2)))
    with pytest.raises(tc.InputError, match="index 4 is outside"):
        program(np.array([-4, 4]))
