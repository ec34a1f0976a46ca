"""Convolutions, norms and preprocessed models, against PyTorch's own layers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttnn_support import assert_values, put, ttnn

import tilecast as tc
from tilecast.compat.ttnn import model_preprocessing as preprocessing

IMAGE = torch.randn(2, 4, 5, 6, generator=torch.Generator().manual_seed(0))
SIZES = {"batch_size": 2, "input_height": 5, "input_width": 6, "in_channels": 4, "out_channels": 6}


def flat(image):
    return image.movedim(1, -1).reshape(1, 1, -1, image.shape[1]).detach()


def on_host(tensor):
    return ttnn.from_torch(tensor, ttnn.float32)


def test_a_convolution_gives_its_sizes_and_weights_that_it_takes_again(device):
    layer = nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0))
    spare_channels = put(flat(F.pad(IMAGE, (0, 0, 0, 0, 0, 4), value=9)), device)
    settings = {"kernel_size": (3, 2), "stride": (2, 1), "padding": (1, 0), "groups": 0, **SIZES}
    weight, bias = on_host(layer.weight), on_host(layer.bias)
    for _ in range(2):
        y, size, (weight, bias) = ttnn.conv2d(
            input_tensor=spare_channels,
            weight_tensor=weight,
            bias_tensor=bias,
            return_output_dim=True,
            return_weights_and_bias=True,
            **settings,
        )
        assert size == (3, 5) and weight.device() is device and y.layout is ttnn.TILE_LAYOUT
        assert_values(y, flat(layer(IMAGE)))


def test_weights_are_rounded_in_blocks_of_output_channels(device):
    weight = torch.randn(6, 4, 1, 1)
    config = ttnn.Conv2dConfig(weights_dtype=ttnn.bfloat4_b, output_layout=ttnn.ROW_MAJOR_LAYOUT)
    settings = {"kernel_size": (1, 1), "conv_config": config, "device": device, **SIZES}
    prepared = ttnn.prepare_conv_weights(weight_tensor=on_host(weight), **settings)
    y = ttnn.conv2d(input_tensor=on_host(flat(IMAGE)), weight_tensor=prepared, **settings)
    rounded = ttnn.to_torch(put(weight[..., 0, 0].T, device, ttnn.bfloat4_b))
    assert y.layout is ttnn.ROW_MAJOR_LAYOUT
    assert_values(y, flat(IMAGE) @ rounded)


def test_conv1d(device):
    x, layer = IMAGE[:, :, 0], nn.Conv1d(4, 6, 3, stride=2, groups=2, bias=False)
    y, length = ttnn.conv1d(
        input_tensor=put(x.mT, device),
        weight_tensor=on_host(layer.weight),
        in_channels=4,
        out_channels=6,
        batch_size=2,
        input_length=6,
        kernel_size=3,
        stride=2,
        padding=(2, 1),
        groups=2,
        return_output_dim=True,
    )
    assert length == 4
    assert_values(y, flat(layer(F.pad(x, (2, 1)))))


@pytest.mark.parametrize(("mirror", "prepare"), [(True, False), (False, False), (False, True)])
def test_conv_transpose2d(device, mirror, prepare):
    geometry = {"kernel_size": (3, 2), "stride": (2, 3), "padding": (1, 0), "groups": 2}
    layer = nn.ConvTranspose2d(4, 6, output_padding=(1, 2), **geometry)
    settings = {"device": device, "mirror_kernel": mirror, **geometry, **SIZES}
    weight = on_host(layer.weight if mirror else layer.weight.flip(2, 3))
    if prepare:
        weight = ttnn.prepare_conv_transpose2d_weights(weight_tensor=weight, **settings)
    y, size = ttnn.conv_transpose2d(
        input_tensor=put(flat(IMAGE), device),
        weight_tensor=weight,
        bias_tensor=on_host(layer.bias),
        output_padding=(1, 2),
        return_output_dim=True,
        **settings,
    )
    assert size == layer(IMAGE).shape[2:]
    assert_values(y, flat(layer(IMAGE)))


def test_a_convolution_refuses_what_does_not_fit(device):
    def convolve(weight, **changes):
        operands = {"input_tensor": put(flat(IMAGE), device), "weight_tensor": on_host(weight)}
        return ttnn.conv2d(**operands, kernel_size=(3, 2), **SIZES | changes)

    with pytest.raises(tc.InputError, match=r"is not \[6, channels, 3, 2\]"):
        convolve(torch.ones(6, 4, 2, 3))
    with pytest.raises(tc.InputError, match="is no 3 images"):
        convolve(torch.ones(6, 4, 3, 2), batch_size=3)
    replicating = ttnn.Conv2dConfig(padding_mode=ttnn.PaddingMode.Replicate)
    with pytest.raises(tc.UnsupportedError, match="Replicate"):
        convolve(torch.ones(6, 4, 3, 2), conv_config=replicating)


def test_no_window_starts_in_the_padding_at_the_end(device):
    x = put(flat(IMAGE), device)
    y = ttnn.max_pool2d(x, 2, 5, 6, 4, [2, 2], [2, 2], [0, 1, 0, 1], [1, 1], ceil_mode=True)
    assert_values(y, flat(F.max_pool2d(IMAGE, 2, ceil_mode=True)).bfloat16())


def test_group_norm_takes_parameters_that_are_padded_for_each_core(device):
    """For 4 cores and for 8 they have one size, so only the shards tell which is meant."""
    x, weight = torch.randn(1, 1, 32, 192), torch.randn(192)
    expected = F.group_norm(x.movedim(-1, 1), 8, weight).movedim(1, -1)
    for cores in (4, 8):
        grid, block = ttnn.CoreGrid(x=cores, y=1), ttnn.ShardStrategy.BLOCK
        config = ttnn.create_sharded_memory_config(x.shape, grid, block)
        packed = put(ttnn.create_group_norm_weight_bias_rm(weight, 192, cores), device)
        sharded = put(x, device, memory_config=config)
        ttnn.group_norm(sharded, num_groups=8, epsilon=1e-5, weight=packed)
        assert_values(sharded, expected)
    with pytest.raises(tc.InputError, match="shard the input"):
        ttnn.group_norm(put(x, device), num_groups=8, weight=packed)


def test_the_masks_of_group_norm_place_each_group_in_its_tiles():
    mask = ttnn.to_torch(ttnn.create_group_norm_input_mask(96, 4, 2))
    assert mask.shape == (1, 4, 32, 64)
    assert [group[0].nonzero()[[0, -1], 0].tolist() for group in mask[0]] == [[0, 23], [24, 47]] * 2


def test_batch_norm_in_training_moves_the_running_statistics(device):
    mean, variance = put(torch.zeros(1, 4, 1, 1), device), put(torch.ones(1, 4, 1, 1), device)
    running = {"running_mean": mean, "running_var": variance}
    ttnn.batch_norm(put(IMAGE, device), training=True, momentum=0.25, **running)
    assert_values(mean, IMAGE.mean((0, 2, 3), keepdim=True) / 4)
    assert_values(variance, 0.75 + IMAGE.var((0, 2, 3), correction=0, keepdim=True) / 4)


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_softmax_takes_a_mask_in_the_layouts_of_the_hardware(device, is_causal):
    x, mask = torch.randn(2, 1, 6, 64), torch.randn(2, 1, 3 if is_causal else 1, 64)
    given = put(mask if is_causal else mask.reshape(2, 1, 2, 32), device)
    result = ttnn.scale_mask_softmax(put(x, device), 0.5, given, is_causal_mask=is_causal)
    assert_values(result, (x / 2 + mask.repeat(1, 1, 6 // mask.shape[2], 1)).softmax(-1))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.MaxPool2d(2))
        self.heads = nn.ModuleList([nn.Linear(6, 3), nn.LayerNorm(3)])

    def forward(self, x):
        return self.heads[1](self.heads[0](self.stem(x).mean((2, 3))))


def test_a_preprocessed_model_matches_its_source(device):
    model = Classifier()
    model(IMAGE * 3 + 1)  # so that the batch norm has statistics

    def folded(module, name):
        if name == "stem":
            weight, bias = preprocessing.fold_batch_norm2d_into_conv2d(module[0], module[1])
            return {"conv": {"weight": on_host(weight), "bias": on_host(bias)}}
        return {}

    parameters = preprocessing.preprocess_model_parameters(
        initialize_model=lambda: model, custom_preprocessor=folded, device=device
    )
    stem = preprocessing.infer_ttnn_module_args(
        model=model, run_model=lambda model: model(IMAGE), device=device
    ).stem
    y = ttnn.conv2d(
        input_tensor=put(flat(IMAGE), device),
        weight_tensor=parameters.stem.conv.weight,
        bias_tensor=parameters.stem.conv.bias,
        **{name: stem[0][name] for name in [*SIZES, "kernel_size"]},
    )
    pool = stem["2"]
    image = pool.batch_size, pool.input_height, pool.input_width, pool.input_channels
    y = ttnn.max_pool2d(y, *image, pool.kernel_size, pool.stride)
    y = ttnn.reshape(ttnn.global_avg_pool2d(ttnn.reshape(y, (2, 1, 2, 6))), (2, 6))
    linear, norm = parameters.heads
    y = ttnn.linear(y, linear.weight, bias=linear.bias)
    assert_values(ttnn.layer_norm(y, epsilon=1e-5, **norm), model(IMAGE), 0.05)
    assert not hasattr(parameters, "absent") and not model._forward_hooks


def test_layers_can_be_left_in_torch():
    parameters = preprocessing.preprocess_model_parameters(
        initialize_model=Classifier, convert_to_ttnn=lambda *_: False
    )
    assert parameters.heads[0].weight.shape == (6, 3) and list(parameters.stem) == [0, 1]
    assert torch.equal(copy.copy(parameters).stem[0].bias, parameters.stem[0].bias)


@pytest.mark.parametrize(
    ("layout", "shard"), [("HEIGHT", (32, 64)), ("WIDTH", (64, 32)), ("BLOCK", (32, 32))]
)
def test_a_sharded_result_has_a_spec_that_a_model_can_change_a_copy_of(device, layout, shard):
    config = ttnn.Conv2dConfig(shard_layout=ttnn.TensorMemoryLayout[f"{layout}_SHARDED"])
    operands = {
        "input_tensor": put(flat(IMAGE), device),
        "weight_tensor": on_host(torch.ones(40, 4, 1, 1)),
    }
    y = ttnn.conv2d(
        **operands, kernel_size=(1, 1), conv_config=config, **SIZES | {"out_channels": 40}
    )
    changed = y.memory_config()
    sizes = changed.shard_spec.shape
    sizes[1] *= 2
    changed.shard_spec.shape = sizes
    assert y.memory_config().shard_spec.shape == shard and changed != y.memory_config()
    assert changed.shard_spec.num_cores() * shard[0] * shard[1] == 64 * 64


def test_a_bias_may_be_padded_to_a_tile(device):
    x, bias = torch.randn(5, 5), torch.randn(1, 1, 1, 5)
    y = ttnn.linear(put(x, device), put(x, device), bias=put(F.pad(bias, (0, 0, 0, 31)), device))
    assert_values(y, x @ x + bias[0, 0])
