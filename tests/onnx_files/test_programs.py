"""A compiled ONNX file as a program, as a session and on the command line."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx_support import floats, parsed, reference, saved

import tilecast as tc
from tilecast.cli.main import main
from tilecast.onnx import InferenceSession

WEIGHTS = {"fc.weight": floats(8, 6), "fc.bias": floats(1)}


def network():
    text = """(float[batch, 8] x, float[batch, 6] z) => (float[batch, 6] y, float[batch, 6] p) {
        p = Gemm(x, "fc.weight", "fc.bias")
        y = Add(p, z)
    }"""
    return parsed(text, **WEIGHTS)


@pytest.fixture
def path(tmp_path):
    return saved(network(), tmp_path)


@pytest.fixture
def feed():
    return {"x": floats(4, 8), "z": floats(4, 6)}


def test_inputs_go_by_name_or_position_and_give_a_tuple(path, feed):
    program = tc.compile(path)
    results = program(feed["x"], z=feed["z"])
    assert isinstance(results, tuple) and tc.compare(tuple(reference(path)(**feed)), results)
    assert tc.verify(program, path, feed)


def test_initializers_are_weights_that_are_updated_and_saved(path, feed, tmp_path):
    program = tc.compile(path)
    program.update_weights({name: 0 * weight + 1 for name, weight in WEIGHTS.items()})
    assert not tc.verify(program, path, feed)
    program.save(tmp_path / "m.tcast")
    _, product = tc.load(tmp_path / "m.tcast")(**feed)
    assert np.allclose(product, feed["x"].sum(1, keepdims=True) + 1, atol=1e-5)


def test_an_initializer_that_gave_a_shape_cannot_be_updated():
    text = "(int64[6] x) => (y) { r = Reshape(x, shape) y = Add(r, shape) }"
    program = tc.compile(parsed(text, shape=[3, 2]))
    with pytest.raises(tc.InputError, match="shape"):
        program.update_weights({"shape": np.array([2, 3])})
    assert program(np.zeros(6, int))[0].tolist() == [[3, 2]] * 3


def test_a_mesh_splits_it(path, feed):
    assert tc.verify(tc.compile(path, mesh=tc.Mesh((2, 2))), path, feed)


def test_it_needs_no_torch(path):
    script = f"""
import sys, tilecast
assert "onnx" not in sys.modules
tilecast.compile({str(path)!r})
assert not {{"torch", "jax", "onnxruntime"}} & {{*sys.modules}}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_session_answers_as_onnx_runtimes_does(path, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, theirs = (
        kind(path.read_bytes(), options, providers=["CPUExecutionProvider"])
        for kind in (InferenceSession, onnxruntime.InferenceSession)
    )

    def declared(session):
        return [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]

    assert declared(ours) == declared(theirs) and ours.get_providers() == theirs.get_providers()
    assert ours.get_modelmeta().graph_name == theirs.get_modelmeta().graph_name
    feed["z"] = feed["z"].tolist()
    for names in None, ["p"], ["p", "y"]:
        assert tc.compare(theirs.run(names, feed), ours.run(names, feed))


def test_a_session_compiles_again_for_sizes_that_break_the_declared_names(path, feed):
    session, feed["z"] = InferenceSession(path), floats(1, 6)
    assert tc.compare(reference(path)(**feed), session.run(None, feed))
    with pytest.raises(tc.InputError, match="has size 3"):
        session.run(None, {**feed, "z": floats(3, 6)})
    path.unlink()
    with pytest.raises(tc.FileError, match="the file has changed"):
        session.run(None, {"x": floats(1, 8), "z": floats(2, 6)})


def test_a_session_has_a_program_for_each_value_of_a_flag():
    text = """(bool[1] flag, float[n] x) => (y) {
        y = If(flag) <
            then_branch = a () => (float[] r) { r = Neg(x) },
            else_branch = b () => (float[] r) { r = Concat<axis = 0>(x, x) }
        >
    }"""
    session = InferenceSession(parsed(text).SerializeToString())
    results = [session.run(None, {"flag": [flag], "x": [1, 2]}) for flag in (True, False, True)]
    assert [y.tolist() for (y,) in results] == [[-1, -2], [1, 2, 1, 2], [-1, -2]]


def test_a_session_takes_a_mask_of_no_declared_rank_as_an_input():
    session = InferenceSession(parsed("(bool[] mask) => (y) { y = Not(mask) }").SerializeToString())
    for shape in (2, 3), (3, 2), (), (1,):
        mask = np.ones(shape, bool)
        assert np.array_equal(session.run(None, {"mask": mask})[0], ~mask)


def test_a_session_names_mistakes(path, feed):
    session = InferenceSession(path)
    for call, message in [
        (lambda: session.run(["q"], feed), "unknown output 'q'"),
        (lambda: session.run(None, {"x": feed["x"]}), "missing input 'z'"),
        (lambda: session.run(None, {**feed, "w": feed["x"]}), "unknown input 'w'"),
        (lambda: session.run(None, {**feed, "z": "text"}), "'z' is not a tensor"),
        (lambda: InferenceSession(path, providers=["Other"]), "no provider 'Other'"),
        (lambda: InferenceSession(path, precison="16bit"), "unknown option 'precison'"),
    ]:
        with pytest.raises(tc.Error, match=message):
            call()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run model.onnx --input 1x8xf32=0 --input z=1x6xf32=1", "result[1]:\n1x6xf32="),
        ("compile model.onnx -o m.tcast", "Program(x: float32[batch, 8]"),
        ("verify model.onnx --input x=5x8xf32=1", "passed: 2 outputs"),
        ("profile model.onnx --batch 3", "-> 3x6"),
        pytest.param(
            "bench model.onnx --peer onnxruntime --rounds 1 --threads 1 --input x=2x8xf32=1",
            "as onnxruntime float32",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_commands_take_the_file(arguments, expected, path, monkeypatch, capsys):
    monkeypatch.chdir(path.parent)
    assert main(arguments.split()) == 0
    assert expected in capsys.readouterr().out


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(parsed("(float[n, 8] x) => (y) { y = MatMul(x, w) }", w=floats(8, 3)), tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["y"].shape == (5, 3)


def test_a_second_start_parses_nothing(path):
    tc.compile(path)
    script = (
        f"import sys, tilecast; tilecast.compile({str(path)!r}); assert 'onnx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_another_installation_of_onnx_translates_again(path, tmp_path, monkeypatch):
    tc.compile(path)
    monkeypatch.setattr("tilecast.frontends.onnx.sources.open_onnx", lambda *_: 1 / 0)
    tc.compile(path)
    (tmp_path / "newer/onnx").mkdir(parents=True)
    (tmp_path / "newer/onnx/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "newer")
    with pytest.raises(ZeroDivisionError):
        tc.compile(path)


def test_an_example_of_the_same_types_is_not_translated_again(tmp_path, monkeypatch):
    path = saved(parsed("(float[n] x, float[m] y) => (z) { z = Add(x, y) }"), tmp_path)
    tc.compile(path, (floats(3), floats(3)))
    x, y = floats(3), floats(1)
    np.testing.assert_array_equal(tc.compile(path, (x, y))(x, y)[0], x + y)
    monkeypatch.setattr("tilecast.frontends.onnx.sources.open_onnx", None)
    np.testing.assert_array_equal(tc.compile(path, (x, x))(x, x)[0], x + x)


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_stay_in_their_file_and_a_new_one_is_noticed(is_external, tmp_path, monkeypatch):
    def write(weight):
        model = parsed("(float[n, 40] x) => (y) { y = MatMul(x, w) }", w=weight)
        (data := tmp_path / "data").unlink(missing_ok=True)
        if is_external and (tmp_path / "model.onnx").exists():
            return data.write_bytes(weight.tobytes())
        return saved(model, tmp_path, save_as_external_data=is_external, location="data")

    (old, new), x = floats(2, 40, 30), np.eye(40, dtype="float32")
    program = tc.compile(path := write(old))
    assert program._module.weights.sources.by_name["w"].is_in_checkpoint
    program.update_weights({"w": -old})
    assert np.array_equal(tc.compile(path)(x)[0], old)
    write(new)
    assert np.array_equal(tc.compile(path)(x)[0], new) and np.array_equal(program(x)[0], -old)
    monkeypatch.setattr("tilecast.frontends.onnx.sources.open_onnx", None)
    assert np.array_equal(tc.compile(path)(x)[0], new)
