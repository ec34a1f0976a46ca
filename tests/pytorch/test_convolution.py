"""Convolution and pooling against PyTorch, at the example's sizes and at others."""

import pytest
import torch
import transformers
from support import as_module, assert_matches_torch
from torch import nn
from torch.nn import functional as F

import tilecast as tc


class Each(nn.ModuleList):
    """Many layers on one input, since exporting is the slow part."""

    def forward(self, x):
        return [layer(x) for layer in self]


def trained(model):
    """With batch norm statistics that are not the identity."""
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                tensor.data.uniform_(0.5, 1.5)
    return model.eval()


def images(channels, *spaces):
    return [(torch.randn(batch, channels, *space),) for batch, space in enumerate(spaces, 1)]


@pytest.mark.filterwarnings("ignore:Using padding")
def test_two_dimensions():
    layers = [
        nn.Conv2d(6, 20, 1),
        nn.Conv2d(6, 5, 1, stride=2, padding=1, bias=False),
        nn.Conv2d(6, 70, (3, 5), stride=(2, 1), padding=(0, 3)),
        nn.Conv2d(6, 4, 3, dilation=2, padding="valid"),
        nn.Conv2d(6, 4, (2, 3), padding="same"),
        nn.Conv2d(6, 9, 3, groups=3, padding=1),
        nn.Conv2d(6, 6, 5, groups=6, stride=2, padding=2),
        nn.Conv2d(6, 12, 3, groups=6),
    ]
    assert_matches_torch(Each(layers), *images(6, (9, 11), (14, 8)))


def test_one_and_three_dimensions_and_no_batch():
    assert_matches_torch(
        Each([nn.Conv1d(4, 7, 5, 2, 3), nn.ConvTranspose1d(4, 3, 4, 3), nn.AvgPool1d(2)]),
        *images(4, [9], [30]),
    )
    assert_matches_torch(
        Each([nn.Conv3d(2, 3, 2), nn.AvgPool3d(2)]), *images(2, (4, 5, 6), (7, 6, 5))
    )
    assert_matches_torch(Each([nn.Conv2d(2, 3, 2), nn.MaxPool2d(2)]), (torch.randn(2, 5, 6),))


def test_transposed():
    layers = [
        nn.ConvTranspose2d(4, 5, 2, stride=2),
        nn.ConvTranspose2d(4, 5, 3, stride=2, padding=1, output_padding=1),
        nn.ConvTranspose2d(
            4, 6, (3, 2), stride=(2, 3), dilation=(3, 1), groups=2, output_padding=(1, 2)
        ),
        nn.ConvTranspose2d(4, 4, 3, groups=4, padding=2),
    ]
    assert_matches_torch(Each(layers), *images(4, (5, 6), (8, 7)))


def test_an_infinity_stays_in_its_window_of_a_transposed_convolution():
    layers = [
        nn.ConvTranspose2d(2, 3, 3, stride=(2, 3), dilation=(1, 2)),
        nn.ConvTranspose2d(2, 4, (1, 4), stride=(3, 4), dilation=(1, 6), groups=2),
    ]
    x = torch.randn(1, 2, 4, 5)
    x[0, 0, 1, 2], x[0, 1, 3, 0] = torch.inf, torch.nan
    assert_matches_torch(Each(layers), (x,))


def test_channels_that_are_a_formula_of_the_input():
    weight = torch.randn(3, 3, 2)

    def convolve(x):
        halved = F.max_pool1d(x, 2).mT
        return F.conv1d(halved, weight), F.conv_transpose1d(halved, weight)

    assert_matches_torch(convolve, (torch.randn(2, 5, 6),), (torch.randn(3, 8, 6),))


@pytest.mark.parametrize(
    ("inputs", "outputs", "padding"), [(32, 40, 1), (35, 33, (0, 2)), (264, 260, 1)]
)
def test_winograd(inputs, outputs, padding, target, monkeypatch):
    monkeypatch.setenv("TILECAST_TILE", target.name)
    layer = nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=padding), nn.ReLU())
    program = assert_matches_torch(layer, *images(inputs, (8, 8), (5, 11), (4, 4)))
    assert "winograd_result add maximum" in program.explain()


def test_pooling():
    layers = [
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d(2, 3, dilation=2, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d((2, 3), divisor_override=5),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveAvgPool2d((3, 4)),
        nn.AdaptiveMaxPool2d(1),
        nn.AdaptiveMaxPool2d((3, 5), return_indices=True),
        as_module(lambda x: F.adaptive_max_pool1d(x[0].round(), 5, return_indices=True)),
    ]
    assert_matches_torch(Each(layers), *images(5, (10, 12), (16, 18)))


def test_a_window_of_the_whole_input_leaves_its_size_free():
    def pools(x):
        rows = x.flatten(2)
        return (
            F.max_pool1d(rows, rows.size(2)),
            F.avg_pool1d(rows, kernel_size=rows.shape[2]),
            F.max_pool2d(x, x.shape[2:], stride=x.shape[2:]),
            F.avg_pool2d(x, (x.size(2), x.size(3))),
        )

    assert_matches_torch(pools, *images(3, (4, 5), (7, 6)))
    assert_matches_torch(lambda x: F.avg_pool2d(x, x.shape[2:], 1, 1), *images(3, (4, 5)))


def test_zero_padding_wins_a_maximum_of_negatives():
    def pool(x):
        return F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 1)

    x = -1 - torch.rand(1, 2, 5, 5)
    assert not assert_matches_torch(pool, (x,))(x)[:, :, 0].any()


def test_ceil_mode_divides_by_what_is_there():
    x = torch.arange(1.0, 17).reshape(1, 1, 4, 4)
    program = tc.compile(as_module(lambda x: F.avg_pool2d(x, 3, 2, ceil_mode=True)), (x,))
    assert program(x)[0, 0].tolist() == [[6, 7.5], [12, 13.5]]


def test_an_image_smaller_than_the_filters_is_refused():
    program = tc.compile(nn.Conv2d(2, 3, 5), (torch.ones(1, 2, 9, 9),))
    with pytest.raises(tc.InputError, match="has size 3 on axis 2"):
        program(torch.ones(1, 2, 3, 9))


def test_a_convolution_with_two_readers_runs_once():
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)

        def forward(self, x):
            y = self.conv(x)
            return self.norm(y).relu() + y

    assert (
        assert_matches_torch(trained(Shared()), *images(3, (4, 4))).explain().count("matmul") == 1
    )


def test_resnet_stays_channels_last_with_its_norms_folded():
    config = transformers.ResNetConfig(
        depths=[2, 1], hidden_sizes=[128, 64], embedding_size=16, num_labels=5
    )
    model = trained(transformers.ResNetForImageClassification(config))
    steps = assert_matches_torch(model, *images(3, (64, 64), (50, 70))).explain()
    assert steps.count("transpose") == 1 and "multiply" not in steps
