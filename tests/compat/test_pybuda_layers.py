"""PyBuda's ops on images, its rarer movements and its layers, against PyTorch."""

import math

import pybuda
import pytest
import torch
import torch.nn.functional as F
from pybuda import op
from pybuda.op import nn

import tilecast as tc

torch.manual_seed(0)
X, W, B = torch.randn(2, 4, 7, 6), torch.randn(4, 2, 2, 3), torch.randn(4)
SCALE, PICKS = torch.rand(4) / 50 + 0.01, torch.tensor([3, 0])
LAST, BYTES = X.permute(0, 2, 3, 1), (X * 30).to(torch.int8)
BY_CHANNEL = SCALE[:, None, None]

# An op, its arguments, and what it gives.
CASES = [
    ("Conv2d", [X, W, B, 1, "same", 1, 2], F.conv2d(F.pad(X, (1, 1, 1, 0)), W, B, groups=2)),
    (
        "Conv2d",
        [LAST, W, None, 2, [2, 0, 1, 3], 2, 2, True],
        F.conv2d(F.pad(X, (2, 0, 1, 3)), W, None, 2, 0, 2, 2).permute(0, 2, 3, 1),
    ),
    ("Conv3d", [X[:, None], W[:, None], B, 1, 1], F.conv3d(X[:, None], W[:, None], B, 1, 1)),
    ("Conv2dTranspose", [X, W, B[:2], 2, 1], F.conv_transpose2d(X, W, B[:2], 2, 1)),
    ("MaxPool1d", [X[0], 3, 2, 1], F.max_pool1d(X[0], 3, 2, 1)),
    ("MaxPool2d", [X, (3, 2)], F.max_pool2d(F.pad(X, (1, 1, 1, 1), value=-math.inf), (3, 2), 1)),
    ("MaxPool2d", [X, 2, 2, 0, 1, True], F.max_pool2d(X, 2, 2, ceil_mode=True)),
    ("MaxPool3d", [X[None], 3], F.max_pool3d(X[None], 3, 1, 1)),
    ("AvgPool1d", [X[0], 2, 2, 0], F.avg_pool1d(X[0], 2)),
    ("AvgPool2d", [X, 3, 2, 1, True, False], F.avg_pool2d(X, 3, 2, 1, True, False)),
    ("Resize2d", [X, [14, 12]], F.interpolate(X, (14, 12))),
    (
        "Resize2d",
        [X, [9, 4], "bilinear", True],
        F.interpolate(X, (9, 4), mode="bilinear", align_corners=True),
    ),
    ("Resize3d", [X[None], [8, 7, 3]], F.interpolate(X[None], (8, 7, 3))),
    ("Batchnorm", [X, B, -B, B / 2, SCALE], F.batch_norm(X, B / 2, SCALE, B, -B)),
    ("Select", [X, -2, (1, 2), 4], X[:, :, [1, 2, 5, 6]]),
    ("Select", [X, -1, (1, 3), 4], F.pad(X[..., [1, 2, 3, 5]], (0, 2))),
    ("AdvIndex", [X[0], PICKS], X[0][PICKS]),
    ("AdvIndex", [X[:1], PICKS[None]], X[0][PICKS[None]][None]),
    ("IndexCopy", [X, PICKS, -X[:, :2], 1], X.index_copy(1, PICKS, -X[:, :2])),
    ("BinaryStack", [X, -X, -1], torch.stack([X, -X], -1).flatten(-2)),
    ("PixelShuffle", [X, 2], F.pixel_shuffle(X, 2)),
    ("Pad", [X, (1, 2)], F.pad(X, (1, 2))),
    ("Pad", [X, (1, 2, 3, 0), "reflect"], F.pad(X, (1, 2, 3, 0), "reflect")),
    (
        "Pad",
        [LAST, (0, 2, 1, 1), "replicate", True],
        F.pad(X, (0, 2, 1, 1), "replicate").permute(0, 2, 3, 1),
    ),
    ("PadTile", [X, -2, 7], F.pad(X, (0, 0, 0, 25))),
    ("BudaPad", [X, (0, 1), 2.0], F.pad(F.pad(X, (0, 26)), (0, 32), value=2)),
    ("BudaUnpad", [X, (3, 5), (1, 1)], X[..., :3, :5]),
    ("GroupedReduceAvg", [X, 1, 2], X.unflatten(1, (2, 2)).mean(2)),
    (
        "GroupedReduceAvg",
        [X, -1, 2, True],
        X.unflatten(3, (2, 3)).mean(4).repeat_interleave(3, -1),
    ),
    ("LogicalAnd", [X.relu(), X.round()], X.relu().logical_and(X.round()).float()),
    ("Dropout", [X, 0.5, False], X),
    ("Tilize", [X], X),
    (
        "Quantize",
        [X, SCALE, 3, 1, torch.int8],
        ((X / BY_CHANNEL).round() + 3).clip(-128, 127).to(torch.int8),
    ),
    ("Dequantize", [BYTES, SCALE, 3, 1], (BYTES.float() - 3) * BY_CHANNEL),
    (
        "Requantize",
        [BYTES, SCALE, SCALE * 4, 1, 2, torch.int8, 1],
        ((BYTES.float() - 1) / 4 + 2).round().to(torch.int8),
    ),
    (
        "BudaRequantize",
        [BYTES, BY_CHANNEL, 0, torch.int8],
        (BYTES * BY_CHANNEL).round().to(torch.int8),
    ),
]


@pytest.fixture(autouse=True)
def reset():
    yield
    pybuda.pybuda_reset()


def ours(argument):
    return pybuda.Tensor.create_from_torch(argument) if torch.is_tensor(argument) else argument


def compiled(module, *inputs):
    device = pybuda.TTDevice("tt0", module=module, fp32_fallback=pybuda.DataFormat.Float32)
    return pybuda.pybuda_compile(device, "graph", *map(ours, inputs))


def test_each_op():
    """As one module, since a compile for each would be slow."""

    class Every(pybuda.PyBudaModule):
        def forward(self, *firsts):
            pairs = zip(CASES, firsts, strict=True)
            return [getattr(op, name)("", x, *map(ours, rest[1:])) for (name, rest, _), x in pairs]

    results = compiled(Every("every"), *(arguments[0] for _, arguments, _ in CASES))
    for (name, _, expected), actual in zip(CASES, results.outputs, strict=True):
        torch.testing.assert_close({name: actual.value()}, {name: expected}, rtol=1e-5, atol=1e-4)


def test_layers_and_their_golden_outputs():
    class Net(pybuda.PyBudaModule):
        def __init__(self):
            super().__init__("net")
            self.down = nn.Conv2dModule("down", 4, 2, (3, 3))
            self.pool = op.MaxPool2dModule("pool", 2, stride=2, padding=0)
            self.up = nn.ConvTranspose2dModule("up", 2, 3, 2, stride=2, padding=0, bias=False)
            self.head = nn.Linear("head", 6, 5)

        def forward(self, x):
            return self.head(self.up(self.pool(self.down(x))))

    net = Net()
    down, down_bias, up, head, head_bias = (own.value() for own in net.get_parameters())
    small = F.max_pool2d(F.conv2d(X, down, down_bias, padding=1), 2)
    expected = F.conv_transpose2d(small, up, stride=2) @ head + head_bias
    results = compiled(net, X)
    torch.testing.assert_close(
        [results.outputs[0].value(), *results.golden_outputs], [expected] * 2
    )
    assert pybuda.compile.LAST_SUCCESSFUL_STAGE == "FULL"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: op.Dropout("", x), "Dropout with training is not supported"),
        (lambda x: op.SparseMatmul, "SparseMatmul is not supported"),
        (lambda x: op.Conv2d("", x, ours(W), padding=[1, 1]), r"padding is \[1, 1\]"),
        (lambda x: op.AvgPool2d("", x, 2, 1, [0, 1, 0, 1]), "uneven padding"),
        (lambda x: op.Pad("", x, (6, 0), "reflect"), "cannot reflect 6 of 6"),
        (lambda x: op.IndexCopy("", x, ours(PICKS + 1), ours(X[:, :2]), 1), "index 4"),
        (lambda x: pybuda.schedulers.LearningRateScheduler(None), "training"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(tc.Error, match=words):
        call(ours(X))
