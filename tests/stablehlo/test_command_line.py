"""StableHLO files on the command line, in IREE's spelling."""

import numpy as np
import pytest

from tilecast.cli.main import main
from tilecast.cli.spelling import format_tensor, parse_tensor
from tilecast.ir import dtypes

MODULE = """
!m = tensor<2x2xf32>
func.func @main(%x: !m, %n: tensor<i32>) -> (!m, tensor<i32>) {
  %y = stablehlo.multiply %x, %x : !m
  %m = stablehlo.negate %n : tensor<i32>
  return %y, %m : !m, tensor<i32>
}
"""
INPUTS = "--input=2x2xf32=[[1 2][3 -0.5]]", "--input=7"
SQUARES = "2x2xf32=1 4 9 0.25"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.mlir").write_text(MODULE)

    def run(*arguments):
        return main(arguments), *capsys.readouterr()

    return run


def test_results_are_printed(command):
    status, printed, _ = command("run", "m.mlir", "--function=main", *INPUTS)
    assert status == 0
    assert printed == "EXEC @main\nresult[0]:\n2x2xf32=[1 4][9 0.25]\nresult[1]:\ni32=-7\n"


def test_files_carry_tensors_out_and_in(command):
    assert command("run", "m.mlir", *INPUTS, "--output=@both.npy", "--output=+both.npy")[0] == 0
    assert command("run", "m.mlir", "--input=@both.npy", "--output=@y.bin", "--output=")[0] == 0
    assert np.fromfile("y.bin", "float32").tolist() == [1, 16, 81, 0.0625]
    _, printed, _ = command("run", "m.mlir", "--input=arg1=i32", "--input=2x2xf32=@y.bin")
    assert "[1 256][6561 0.00390625]" in printed


@pytest.mark.parametrize(
    ("expected", "verdict"),
    [
        ((SQUARES, "-7"), "[SUCCESS]"),
        (("2x2xf32=1.00005,4,9,0.25", "(ignored)"), "[SUCCESS]"),
        (("2x2xf32=1 4 9.001 0.25", "-7"), "[FAILED] result[0]: element [1, 0] is 9, and 9.001"),
        (("2x2xf32=nan", "-7"), "[FAILED] result[0]"),
        (("4xf32=1 4 9 0.25", "-7"), "[FAILED] result[0]: it is float32[2, 2]"),
        ((SQUARES, "i32=7"), "[FAILED] result[1]"),
    ],
)
def test_expected_outputs_decide_the_status(command, expected, verdict):
    flags = (f"--expected_output={it}" for it in expected)
    status, printed, _ = command("run", "m.mlir", *INPUTS, *flags)
    assert verdict in printed
    assert status == verdict.startswith("[FAILED]")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input=2x2xf33=0"], "--input=2x2xf33=0: '2x2xf33' is not a shape and a type"),
        (["--input=2x2xf32=1 2 3"], "takes 4 values or one, and has 3"),
        (["--input=2x2xf32=one"], "'one' is not a value of f32"),
        (["--input=2xi8=300"], "300 does not fit i8"),
        (["--input=9999999x9999999x9999xf32=0"], "memory"),
        (["--input=2x2xf32=@m.mlir"], "and the tensor 16"),
        (["--input=@gone.npy"], "gone.npy: cannot read"),
        ([INPUTS[0], "--input=1.5"], "'1.5' is not a value of i32"),
        ([INPUTS[0]], "missing input 'arg1'"),
        ([*INPUTS, "--input=3"], "no input is left for 3"),
        (["--input=2x3xf32=0", INPUTS[1]], "the program takes 2 there"),
        ([*INPUTS, "--output=y.npy"], "names no file"),
        ([*INPUTS, "--output=@y.npy"], "1 times for 2 results"),
        ([*INPUTS, f"--expected_output={SQUARES}"], "1 values for 2 results"),
        (["--function=other"], "there is no function 'other'"),
    ],
)
def test_a_mistake_is_named(command, flags, message):
    status, _, complaint = command("run", "m.mlir", *flags)
    assert status == 1
    assert message in complaint


def test_the_other_commands_take_a_file(command):
    assert command("compile", "m.mlir", "-o", "m.tcast")[0] == 0
    expected = f"--expected_output={SQUARES}", "--expected_output=-7"
    assert "[SUCCESS]" in command("run", "m.tcast", *INPUTS, *expected)[1]
    assert "passed: 2 outputs" in command("verify", "m.mlir", "--program", "m.tcast")[1]
    assert "multiply" in command("profile", "m.mlir", *INPUTS)[1]


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL, key=str))
def test_a_printed_tensor_reads_back(dtype):
    for shape in (), (3,), (2, 0), (2, 1, 3):
        array = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype)
        np.testing.assert_array_equal(parse_tensor(format_tensor(array, 9)), array, strict=True)


def test_printing_stops_at_the_limit():
    assert format_tensor(np.arange(6).reshape(3, 2), 3) == "3x2xi64=[0 1][2 ...]..."
