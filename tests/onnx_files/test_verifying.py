import numpy as np
import pytest
from onnx_support import floats, integers, parsed, saved

import tilecast as tc


def quantised_layers(count, largest=63):
    layers = (
        f"""q{at}, s{at}, z{at} = DynamicQuantizeLinear(x{at})
        sums{at} = MatMulInteger(q{at}, weight, z{at})
        wide{at} = Cast<to = 1>(sums{at})
        scaled{at} = Mul(wide{at}, s{at})
        x{at + 1} = Mul(scaled{at}, scale)"""
        for at in range(count)
    )
    weight = integers(-largest, largest, 64, 64, dtype=np.int8)
    text = f"(float[n, 64] x0) => (float[n, 64] x{count}) {{ {' '.join(layers)} }}"
    return parsed(text, weight=weight, scale=np.float32(0.2 / largest))


@pytest.mark.parametrize("is_external", [False, pytest.param(True, marks=pytest.mark.posix)])
def test_a_quantised_model_is_allowed_only_what_its_steps_explain(is_external, tmp_path):
    (tmp_path / "blobs").mkdir()
    path = saved(quantised_layers(2), tmp_path / "blobs", save_as_external_data=is_external)
    if is_external:  # as in the Hugging Face cache
        (tmp_path / "snapshot").mkdir()
        for file in path.parent.iterdir():
            (tmp_path / "snapshot" / file.name).symlink_to(file)
        path = tmp_path / "snapshot" / path.name
    program, inputs = tc.compile(path), (floats(50, 64),)
    report = tc.verify(program, path, inputs)
    assert report.passed and "quantised activations allow" in report.note
    program.update_weights({"scale": np.array(0.2 / 63 * 1.03, "f4")})
    report = tc.verify(program, path, inputs)
    assert not report.passed and "differs from itself" in report.note


def test_sums_that_onnx_runtime_saturates_are_no_fault_of_the_program():
    model = quantised_layers(1, largest=127)
    assert tc.verify(tc.compile(model), model, (floats(50, 64),)).passed


def test_a_spectrum_with_an_empty_bin_has_a_phase():
    model = parsed(
        """(float[1, 4, 1] x) => (y) <int64 four = {4}> {
            spectrum = STFT(x, four, , four)
            real, imaginary = Split<axis = 3, num_outputs = 2>(spectrum)
            slope = Div(imaginary, real)
            y = Atan(slope)
        }"""
    )
    assert np.isfinite(tc.compile(model)(np.ones((1, 4, 1), "f4"))[0]).all()
