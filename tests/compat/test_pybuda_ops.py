"""Modules written in `pybuda.op`, against PyTorch."""

import inspect

import pybuda
import pytest
import torch
import torch.nn.functional as F
from pybuda import op

import tilecast as tc

# An op, its parameters, and what it gives for a and, if it takes two operands, b.
CASES = [
    ("Abs", {}, torch.abs),
    ("Add", {}, lambda a, b: a + b),
    ("Argmax", {"dim": 1}, lambda a: a.argmax(1, True).float()),
    ("Broadcast", {"dim": 0, "shape": 3}, lambda a: a.expand(3, -1, -1, -1)),
    ("Buffer", {}, torch.clone),
    ("Clip", {"min": -1, "max": 0.5}, lambda a: a.clip(-1, 0.5)),
    ("Cosine", {}, torch.cos),
    ("CumSum", {"axis": -2}, lambda a: a.cumsum(-2)),
    ("Divide", {}, lambda a, b: a / b),
    ("Equal", {}, lambda a, b: (a == b).float()),
    ("Exp", {}, torch.exp),
    ("Gelu", {"approximate": "tanh"}, lambda a: F.gelu(a, approximate="tanh")),
    ("Greater", {}, lambda a, b: (a > b).float()),
    ("GreaterEqual", {}, lambda a, b: (a >= b).float()),
    ("Heaviside", {}, lambda a, b: a.heaviside(b)),
    ("HSlice", {"slices": 3}, lambda a: torch.stack(a.chunk(3, -1), 2).flatten(1, 2)),
    ("HStack", {}, lambda a: torch.cat(a.chunk(2, 1), -1)),
    ("Identity", {}, torch.clone),
    ("Index", {"dim": 2, "start": -1}, lambda a: a[:, :, -1:]),
    ("Index", {"dim": -1, "start": 1, "stop": -1, "stride": 2}, lambda a: a[..., 1:-1:2]),
    ("LeakyRelu", {"alpha": 0.2}, lambda a: F.leaky_relu(a, 0.2)),
    ("Less", {}, lambda a, b: (a < b).float()),
    ("LessEqual", {}, lambda a, b: (a <= b).float()),
    ("Log", {}, torch.log),
    ("LogicalNot", {}, lambda a: (a == 0).float()),
    ("LogSoftmax", {"dim": 2}, lambda a: a.log_softmax(2)),
    ("Max", {}, lambda a, b: a.maximum(b)),
    ("Min", {}, lambda a, b: a.minimum(b)),
    ("Multiply", {}, lambda a, b: a * b),
    ("Narrow", {"dim": 3, "start": 1, "length": 2, "original_length": 6}, lambda a: a[..., 1:3]),
    ("NotEqual", {}, lambda a, b: (a != b).float()),
    ("Pow", {"exponent": 3}, lambda a: a**3),
    ("Power", {}, lambda a, b: a**b),
    ("Reciprocal", {}, torch.reciprocal),
    ("ReduceAvg", {"dim": 1}, lambda a: a.mean(1, True)),
    ("ReduceMax", {"dim": -1, "stride": 6}, lambda a: a.amax(-1, True)),
    ("ReduceSum", {"dim": -2}, lambda a: a.sum(-2, True)),
    ("Relu", {}, torch.relu),
    ("Relu", {"threshold": 1.0}, lambda a: a * (a >= 1)),
    ("Relu", {"threshold": 1.0, "mode": "max"}, lambda a: a.clip(0, 1)),
    ("Repeat", {"factors": [1, 2, 1, 2]}, lambda a: a.repeat(1, 2, 1, 2)),
    ("Reshape", {"shape": [3, -1]}, lambda a: a.reshape(3, -1)),
    ("Sigmoid", {}, torch.sigmoid),
    ("Sine", {}, torch.sin),
    ("Softmax", {"dim": 1}, lambda a: a.softmax(1)),
    ("Sqrt", {}, torch.sqrt),
    ("Squeeze", {"dim": 0}, lambda a: a[0]),
    ("Subtract", {}, lambda a, b: a - b),
    ("Tanh", {}, torch.tanh),
    ("Transpose", {"dim0": 1, "dim1": -1}, lambda a: a.transpose(1, -1)),
    ("Unsqueeze", {"dim": -1}, lambda a: a[..., None]),
    ("VSlice", {"slices": 2}, lambda a: torch.stack(a.chunk(2, -2), 2).flatten(1, 2)),
    ("VStack", {}, lambda a: torch.cat(a.chunk(2, 1), -2)),
]


@pytest.fixture(autouse=True)
def reset():
    yield
    pybuda.pybuda_reset()


def values(tensors):
    return [it.value() for it in tensors]


def operands(reference, a, b):
    takes_two = inspect.isfunction(reference) and "b" in inspect.signature(reference).parameters
    return {"operandA": a, "operandB": b} if takes_two else {"operandA": a}


def test_each_op_by_its_keywords():
    """As one module, since a compile for each would be slow."""
    a, b = torch.randint(-4, 5, (2, 1, 2, 4, 6)) / 2

    class Every(pybuda.PyBudaModule):
        def forward(self, a, b):
            return [
                getattr(op, name)(name="", **operands(reference, a, b), **parameters)
                for name, parameters, reference in CASES
            ]

    for (name, _, reference), actual in zip(CASES, Every("every").run(a, b), strict=True):
        expected = reference(*operands(reference, a, b).values())
        torch.testing.assert_close({name: actual.value()}, {name: expected}, equal_nan=True)


def test_attention_compiled_and_eager():
    class Attention(pybuda.PyBudaModule):
        def forward(self, x, gain):
            heads = op.HSlice("heads", op.Layernorm("norm", x, gain, gain), 2)
            scores = op.Matmul("scores", heads, op.Transpose("keys", heads, 2, 3))
            mixed = op.Matmul("mix", op.Softmax("weights", scores, dim=-1), heads)
            return op.Gelu("gelu", op.HStack("join", mixed, 2)), op.ReduceSum("sum", x, -1)

    x, gain = torch.randn(2, 1, 3, 8), torch.randn(8)
    normed = torch.nn.functional.layer_norm(x, (8,), gain, gain)
    mixed = torch.cat([(it @ it.mT).softmax(-1) @ it for it in normed.chunk(2, -1)], -1)
    expected = [torch.nn.functional.gelu(mixed), x.sum(-1, keepdim=True)]
    compiled = values(Attention("compiled").run(x, gain))
    torch.testing.assert_close(compiled, expected, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(Attention("eager").cpu_eval_forward(x, gain), expected)


class Lookup(pybuda.PyBudaModule):
    def __init__(self):
        super().__init__("lookup")
        self.weights = {"table": pybuda.Parameter(5, 4)}
        self.add_parameter("gain", pybuda.Parameter(3, 1))
        self.add_constant("shift")

    def forward(self, ids, unused=None, keep=None):
        rows = op.Embedding("rows", self.weights["table"], ids)
        rows = op.Layernorm("norm", rows, self.get_parameter("gain"), self.get_constant("shift"), 1)
        rows = op.Where("kept", keep, 1 - rows, op.Constant("filler", constant=rows.shape.c))
        return op.Stack("both", rows, op.Concatenate("same", rows, axis=0), axis=-1)


def test_parameters_and_constants_by_name_and_an_input_left_out():
    module, ids, keep = Lookup(), torch.tensor([[4, 0, 1]]), torch.tensor([[[1.0, 0, 1, 1]]])
    table, gain, shift = torch.randn(5, 4), torch.randn(3, 1), torch.randn(4)
    module.load_parameter_dict({"table": table, "gain": gain.numpy()})
    module.set_constant("shift", shift)
    assert len(module.get_parameters()) == 2
    outputs = pybuda.run_inference(module, [{"keep": keep, "ids": ids}]).get()
    rows = F.layer_norm(table[ids].mT, [3]).mT * gain + shift
    expected = torch.where(keep > 0, 1 - rows, 4)
    torch.testing.assert_close(values(outputs), [torch.stack([expected] * 2, -1)])


def test_slices_of_a_matrix_have_four_dimensions():
    assert op.HSlice("", pybuda.Tensor.create_from_torch(torch.ones(3, 4)), 2).shape == (1, 2, 3, 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: op.Exp("e", x, base=2), r"pybuda\.op\.Exp: .* 'base'"),
        (lambda x: op.Matmul("scores", x, x), r"pybuda\.op\.Matmul 'scores': "),
        (lambda x: op.HSlice("heads", x, 3), "4 does not divide into 3 slices"),
        (lambda x: op.ReduceMax("", x, -1, stride=2), "with stride is not supported"),
        (lambda x: Lookup().set_parameter("bias", x), "no parameter 'bias'"),
        (lambda x: Lookup().run(x, x, x, x), "too many positional arguments"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(tc.Error, match=words):
        call(pybuda.Tensor.create_from_torch(torch.ones(3, 4)))
