"""StableHLO files as users bring them."""

import codecs

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax_support import (
    arrays,
    assert_file_matches_xla,
    assert_same_trees,
    exported,
    steps_of,
)
from safetensors.numpy import save_file

import tilecast as tc
from tilecast.frontends.stablehlo import reading

W, B, X, OTHER_W, MORE_X = arrays((4, 3), (3,), (2, 4), (4, 3), (5, 4))
TWO_FUNCTIONS = """
func.func @double(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.add %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @product(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %z = stablehlo.multiply %x, %y : tensor<?xf32>
  return %z : tensor<?xf32>
}
"""


def dense(w, b, x):
    return jnp.tanh(x @ w + b)


@pytest.fixture
def two_functions(tmp_path):
    (path := tmp_path / "two.mlir").write_text(TWO_FUNCTIONS)
    return path


@pytest.mark.parametrize("form", ["text", "bytecode", "artifact"])
def test_constants_in_a_file_are_weights_that_are_saved(form, tmp_path):
    program = assert_file_matches_xla(lambda x: dense(W, B, x), (X,), tmp_path, form)
    assert steps_of(program) == [["packed_matmul", "add", "tanh"]]
    program.update_weights({"constant0": OTHER_W})
    program.save(tmp_path / "dense.tcast")
    assert_same_trees(tc.load(tmp_path / "dense.tcast")(x=X), (dense(OTHER_W, B, X),))
    with pytest.raises(tc.InputError, match="'x' has size 5 on axis 0; the program takes 2"):
        program(MORE_X)


def test_weights_bind_a_files_arguments_by_name_or_position(tmp_path):
    path = exported(dense, (W, B, X), tmp_path)
    save_file({"w": W, "arg1": B}, tmp_path / "weights.safetensors")
    for weights in {0: W, "b": jnp.asarray(B)}, tmp_path / "weights.safetensors":
        program = tc.compile(path, weights=weights)
        assert_same_trees(program(jnp.asarray(X)), (dense(W, B, X),))
    assert tc.verify(program, path, (X,)).passed
    assert not tc.verify(program, path, (X,), weights={"w": OTHER_W}).passed
    for weights, message in [
        ({"ww": W}, "unknown argument 'ww'; did you mean 'w'"),
        ({3: W}, "position below 3"),
        ({"w": W, 0: W}, "'w' twice"),
        ({"w": B}, r"'w' is float32\[3\]; the function takes tensor<4x3xf32>"),
        ({"w": None}, "pass an array"),
        ([W], "weights is list"),
    ]:
        with pytest.raises(tc.Error, match=message):
            tc.compile(path, weights=weights)


def test_function_picks_the_entry_and_dynamic_sizes_are_tied(two_functions):
    assert_same_trees(tc.compile(two_functions, function="double")(B), (B + B,))
    product = tc.compile(str(two_functions), function="product")
    assert tc.verify(product, two_functions, (X[0], X[1]), function="product").passed
    with pytest.raises(tc.InputError, match="'arg1' has size 3 on axis 0; the program takes 4"):
        product(X[0], B)
    for function in None, "triple":
        with pytest.raises(tc.Error, match=r"two.mlir: there is no function.*double, product"):
            tc.compile(two_functions, function=function)


def test_a_polymorphic_export_takes_the_sizes_that_it_declares(tmp_path):
    def model(x, y):
        pooled = x.reshape(x.shape[0], -1, 2).mean(-1) + y[:, ::-1] + jnp.arange(y.shape[1])
        return jnp.cumsum(jnp.pad(pooled, ((0, 0), (1, y.shape[0]))), 1)[:, 1:], lax.top_k(x, 2)[1]

    b, n = jax.export.symbolic_shape("i0, i1", constraints=["i1 <= 6"])
    specs = [jax.ShapeDtypeStruct(it, "float32") for it in [(b, 2 * n), (b, n)]]
    path = exported(model, specs, tmp_path)
    tc.compile(path).save(tmp_path / "model.tcast")
    export = jax.export.export(jax.jit(model))(*specs)
    for program in tc.load(tmp_path / "model.tcast"), tc.compile(model, specs), tc.compile(export):
        for inputs in arrays((1, 2), (1, 1)), arrays((3, 10), (3, 5)):
            assert_same_trees(program(*inputs), jax.jit(model)(*inputs))
        for shapes in [(3, 7), (3, 3)], [(3, 6), (2, 3)], [(3, 14), (3, 7)]:
            with pytest.raises(tc.InputError):
                program(*arrays(*shapes))
    assert tc.verify(tc.compile(path), path, inputs).passed


def test_many_shardings_are_not_taken_for_open_brackets(two_functions):
    sharded = '{mhlo.sharding = "{devices=[1]<=[1]}"}'
    arguments = ", ".join(f"%x{at}: tensor<3xf32> {sharded}" for at in range(501))
    two_functions.write_text(f"func.func @main({arguments}) {{ return }}")
    assert len(reading.read_module(two_functions).body.operations) == 1


def test_text_with_a_bom_and_crlf_is_read(two_functions):
    two_functions.write_bytes(codecs.BOM_UTF8 + TWO_FUNCTIONS.replace("\n", "\r\n").encode())
    assert_same_trees(tc.compile(two_functions, function="double")(B), (B + B,))


def calls(count, callees):
    bodies = ("".join(f"call @f{it}() : () -> () " for it in callees(at)) for at in range(count))
    lines = [f"func.func @f{at}() {{ {body} return }}" for at, body in enumerate(bodies)]
    return "\n".join([*lines, "func.func @main() { call @f0() : () -> () return }"]).encode()


DAMAGE = {
    "is empty": lambda good: b"",
    "holds no function": lambda good: b"\n// nothing\n",
    "damaged or cut short": lambda good: good[: len(good) // 2],
    "neither MLIR bytecode nor text": lambda good: b"\x93NUMPY\xff\x00",
    "model.mlirbc:1: this is not valid StableHLO": lambda good: b"<html>Not found</html>",
    "brackets nest over 500": lambda good: b"func.func @main(%x: " + b"tuple<" * 100_000,
    r"model.mlirbc:3: this is not valid": lambda good: TWO_FUNCTIONS[:80].encode(),
    "UTF-16": lambda good: TWO_FUNCTIONS.encode("utf-16"),
    "is newer than jaxlib's": lambda good: good.replace(b"StableHLO_v1", b"StableHLO_v9"),
    "bytecode version 20 is newer": lambda good: good[:4] + b"\x29" + good[5:],
    "recursive": lambda good: calls(1, lambda at: [0]),
    "nested over 64": lambda good: calls(
        2000, lambda at: [at - 1][: at - 1] if at else range(1, 2000)
    ),
    "no function 'gone'": lambda good: (
        b"""func.func @main() {
        stablehlo.custom_call @ApproxTopK() {called_computations = [@gone]} : () -> () return }"""
    ),
    "over 1,000,000 ops": lambda good: calls(40, lambda at: [at + 1] * 2 * (at < 39)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_is_refused_with_its_cause(message, tmp_path):
    path = exported(dense, (W, B, X), tmp_path)
    path.write_bytes(DAMAGE[message](path.read_bytes()))
    with pytest.raises(tc.Error, match=message):
        tc.compile(path)


@pytest.mark.parametrize(
    "text",
    [
        "#a = " + "[ // ]\n" * 60_000,
        "#a = " + '["]", ' * 60_000,
        "#a = " + '["\\"]//", ' * 60_000,
        "#a = // \r" + "[" * 60_000,
        "#a0 = []\n" + "".join(f"#a{at + 1} = [#a{at}]\n" for at in range(1000)),
        "#a = affine_map<(d) -> (" + "-" * 1_000_000 + "d)>",
    ],
    ids=["comments", "strings", "escapes", "line ends", "aliases", "operators"],
)
def test_deep_text_is_refused_however_it_is_spelled(text, tmp_path):
    (path := tmp_path / "deep.mlir").write_text(text)
    with pytest.raises(tc.FileError, match=r"nests? (over 500|too) deep"):
        tc.compile(path)


def test_brackets_in_comments_and_strings_do_not_nest(two_functions):
    remarks = f'// {"(" * 600}\n#note = "{"[" * 600}"'
    two_functions.write_text(remarks + TWO_FUNCTIONS)
    assert_same_trees(tc.compile(two_functions, function="double")(B), (2 * B,))


def test_a_crash_of_the_bytecode_reader_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_TRIAL", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(tc.FileError, match="bytecode is damaged"):
        tc.compile(exported(dense, (W, B, X), tmp_path))


def test_a_path_with_a_nul_is_refused(two_functions):
    program, path = tc.compile(two_functions, function="double"), f"{two_functions}\0"
    with pytest.raises(tc.FileError, match="no such file"):
        tc.compile(path)
    with pytest.raises(tc.FileError, match="NUL"):
        tc.verify(program, path, (B,))


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for path, message in (
        (tmp_path, "not a file"),
        (tmp_path / "gone.mlir", "no such file.*from_pretrained"),
    ):
        with pytest.raises(tc.FileError, match=message):
            tc.compile(path)
