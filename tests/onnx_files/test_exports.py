"""What torch's exporters, and ONNX Runtime's optimiser and quantiser, make of a small BERT."""

import onnxruntime
import pytest
import torch
from tiny_models import bert, tokens

import tilecast as tc

pytestmark = pytest.mark.filterwarnings("ignore")
AXES = {0: "batch", 1: "length"}


class Positional(torch.nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.bert = bert(num_hidden_layers=1, attn_implementation=attention).bert

    def forward(self, input_ids, attention_mask):
        return self.bert(input_ids, attention_mask)[0]


def exported(folder, attention="sdpa", dynamo=False, opset=14):
    path, inputs = folder / "model.onnx", tokens(2, 7)
    free = {"dynamic_shapes" if dynamo else "dynamic_axes": dict.fromkeys(inputs, AXES)}
    settings = {"dynamo": dynamo, "opset_version": opset, "input_names": [*inputs], **free}
    torch.onnx.export(Positional(attention).eval(), (*inputs.values(),), path, **settings)
    return path


def assert_is_recognised(path, **options):
    program = tc.compile(path, **options)
    kernels = [line.partition(" -> ")[0].split() for line in program.explain().splitlines()]
    counts = [
        sum(name in own for own in kernels) for name in ("packed_attention", "layer_norm", "gelu")
    ]
    assert counts == [1, 3, 1]
    for shape in (1, 3), (3, 20):
        assert tc.verify(program, path, {name: x.numpy() for name, x in tokens(*shape).items()})
    return program


@pytest.mark.parametrize(
    "settings",
    [
        ("sdpa", False, 14),
        pytest.param(("eager", False, 14), marks=pytest.mark.slow),
        pytest.param(("sdpa", True, 18), marks=pytest.mark.slow),
        pytest.param(("sdpa", True, 23), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_an_export_gets_fused_kernels_and_skips_padding(settings, tmp_path):
    precision = {"bert.encoder.layer.0.output": "16bit", "*": "float32"}  # the layer keeps its name
    assert_is_recognised(exported(tmp_path, *settings), skip_padding=True, precision=precision)


@pytest.mark.slow
def test_a_quantised_and_optimised_export(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(exported(tmp_path, "eager"), tmp_path / "quantised.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(tmp_path / "quantised.onnx", options)
    for name in "quantised", "optimised":
        assert_is_recognised(tmp_path / f"{name}.onnx")
