import jax
import pytest
import torch
from tiny_models import bert, from_config, tokens

import tilecast as tc
from tilecast.bench.models import in_jax


def resnet(auto_class="AutoModel", **changes):
    module = from_config("resnet", auto_class, depths=[2, 1], hidden_sizes=[16, 32], **changes)
    for name, tensor in module.state_dict().items():
        if "normalization" in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else tensor.normal_()
    return module, {"pixel_values": torch.randn(2, 3, 30, 37)}


def t5(length, **changes):
    decoded = {f"decoder_{name}": it for name, it in tokens(2, length - 3).items()}
    return from_config("t5", use_cache=False, **changes), tokens(2, length) | decoded


MODELS = {
    "bert": lambda: (bert().bert, tokens(3, 11)),
    "bert with a head": lambda: (
        bert(),
        tokens(2, 7) | {"token_type_ids": torch.randint(2, (2, 7))},
    ),
    "resnet": resnet,
    "resnet with a head": lambda: resnet("AutoModelForImageClassification", layer_type="basic"),
    "t5 over every bucket": lambda: t5(140),
    "gated t5": lambda: t5(9, feed_forward_proj="gated-gelu", num_layers=2),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_matches_transformers(name):
    module, inputs = MODELS[name]()
    apply, params = in_jax(module)
    outputs = jax.jit(apply)(params, **{key: it.numpy() for key, it in inputs.items()})
    with torch.no_grad():
        expected = module(**inputs).to_tuple()
    for ours, theirs in zip(jax.device_get(jax.tree.leaves(outputs)), expected, strict=False):
        assert tc.compare(theirs, ours, tolerance=1e-5).passed


def test_another_model_is_refused():
    with pytest.raises(tc.UnsupportedError, match="ViTModel has no version in JAX"):
        in_jax(from_config("vit"))
