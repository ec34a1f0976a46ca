"""GPTQ, AWQ and compressed-tensors checkpoints, against their dequantised weights."""

import json

import numpy as np
import pytest
import torch
from gguf_support import TOKENS, tiny
from graph_support import has_block_float
from safetensors.numpy import load_file, save_file

import tilecast as tc
from tilecast.hub.loading import load_model

IDS = torch.randint(3, len(TOKENS), (2, 9), generator=torch.Generator().manual_seed(0))
GROUP = 32


def words(fields, bits):
    """Each row as one large number, cut into int32."""
    size = -(-fields.shape[1] * bits // 32) * 4
    numbers = (sum(it << bits * at for at, it in enumerate(row)) for row in fields.tolist())
    return np.stack([np.frombuffer(it.to_bytes(size, "little"), np.int32) for it in numbers])


def gptq(bits, levels, zeros, steps, groups, less=1):
    packed = {"qweight": words(levels, bits).T, "qzeros": words(zeros.T - less, bits)}
    return packed | {"scales": steps.T, "g_idx": groups.astype(np.int32)}


def awq(bits, levels, zeros, steps, groups):
    def packed(x):
        return words(x.T.reshape(x.shape[1], -1, 4, 2).swapaxes(2, 3).reshape(x.shape[1], -1), 4)

    return {"qweight": packed(levels), "qzeros": packed(zeros), "scales": steps.T}


def pack_quantized(bits, levels, zeros, steps, groups):
    tensors = {"packed": words(levels, bits), "shape": np.array(levels.shape), "scale": steps}
    tensors |= {"zero_point": words(zeros.T, bits).T, "g_idx": groups.astype(np.int32)}
    return {f"weight_{name}": tensor for name, tensor in tensors.items()}


def int_quantized(bits, levels, zeros, steps, groups):
    integers = (levels - 128).astype(np.int8)
    return {"weight": integers, "weight_scale": steps, "input_scale": np.ones(1, np.float16)}


def compressed(layout, bits, **weights):
    group = {"weights": {"type": "int", "num_bits": bits, "strategy": "group", **weights}}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"0": group}}


GPTQ = {"quant_method": "gptq", "bits": 4}
KINDS = {  # the settings, the packer, the bits, and whether zeros and the order of inputs vary
    "gptq": (GPTQ, gptq, 4, False, False),
    "gptq in activation order": (GPTQ, gptq, 4, True, True),
    "gptq_v2": (
        GPTQ | {"bits": 8, "checkpoint_format": "gptq_v2"},
        lambda *parts: gptq(*parts, less=0),
        *(8, True, False),
    ),
    "awq": ({"quant_method": "awq", "bits": 4, "version": "GEMM"}, awq, 4, True, False),
    "pack-quantized": (compressed("pack-quantized", 4), pack_quantized, 4, True, True),
    "pack-quantized, 3 bits": (compressed("pack-quantized", 3), pack_quantized, 3, True, False),
    "packed, symmetric": (
        compressed("pack-quantized", 8),
        lambda *parts: {key: it for key, it in pack_quantized(*parts).items() if "zero" not in key},
        *(8, False, False),
    ),
    "int-quantized": (compressed("int-quantized", 8), int_quantized, 8, False, False),
}


def save_quantised(folder, kind, settings=None, extra=(), group=GROUP):
    """Gives the model with the weights that the checkpoint stands for."""
    own, packer, bits, has_zeros, is_shuffled = KINDS[kind]
    model, random, tensors = tiny("qwen2", num_hidden_layers=1), np.random.default_rng(0), {}
    for name, weight in model.named_parameters():
        if not name.endswith("proj.weight"):
            tensors[name] = weight.numpy()
            continue
        levels, shape = random.integers(0, 1 << bits, weight.shape), weight[:, ::group].shape
        zeros = random.integers(1, 1 << bits, shape) if has_zeros else np.full(shape, 1 << bits - 1)
        steps = (random.uniform(0.1, 0.3, shape) / (1 << bits)).astype(np.float16)
        groups = np.arange(weight.shape[1]) // group
        groups = random.permutation(groups) if is_shuffled else groups
        weight.copy_(torch.from_numpy((levels - zeros[:, groups]) * steps[:, groups].astype(float)))
        for part, tensor in packer(bits, levels, zeros, steps, groups).items():
            tensors[name.removesuffix("weight") + part] = np.ascontiguousarray(tensor)
    save_file(tensors | dict(extra), folder / "model.safetensors", {"format": "pt"})
    config = model.config.to_dict() | {"quantization_config": own | (settings or {})}
    config["architectures"] = [type(model).__name__]
    (folder / "config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_read(tmp_path, kind):
    model = save_quantised(tmp_path, kind)
    loaded = load_model("AutoModelForCausalLM", str(tmp_path))
    torch.testing.assert_close(loaded(IDS).logits, model(IDS).logits, atol=1e-4, rtol=1e-4)


def test_a_short_last_group_needs_no_table_of_groups(tmp_path):
    model = save_quantised(tmp_path, "gptq", {"group_size": 128}, group=128)
    tensors = load_file(path := tmp_path / "model.safetensors").items()
    save_file({key: it for key, it in tensors if "g_idx" not in key}, path, {"format": "pt"})
    loaded = load_model("AutoModelForCausalLM", str(tmp_path))
    torch.testing.assert_close(loaded(IDS).logits, model(IDS).logits, atol=1e-4, rtol=1e-4)


def test_the_older_key_of_compressed_tensors(tmp_path):
    model, path = save_quantised(tmp_path, "int-quantized"), tmp_path / "config.json"
    path.write_text(path.read_text().replace("quantization_config", "compression_config"))
    loaded = load_model("AutoModelForCausalLM", str(tmp_path))
    torch.testing.assert_close(loaded(IDS).logits, model(IDS).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("precision", [{}, {"precision": "float32"}])
def test_it_compiles_on_its_levels_unless_float32_is_asked_for(tmp_path, precision):
    expected = save_quantised(tmp_path, "gptq in activation order")(IDS).logits
    compiled = tc.from_pretrained(tmp_path, **precision)
    assert (compiled(IDS).logits - expected).norm() < (
        1e-5 if precision else 2e-3
    ) * expected.norm()
    (program,) = compiled.programs
    program.save(tmp_path / "m.tcast")
    for own in (program, tc.load(tmp_path / "m.tcast")):
        narrow = own.explain().count("q4_32_affine_matmul")
        assert narrow == (7 if has_block_float() and not precision else 0)


@pytest.mark.parametrize(
    ("kind", "settings", "extra", "words"),
    [
        ("gptq", {"quant_method": "bitsandbytes"}, {}, "bitsandbytes"),
        ("gptq", {"checkpoint_format": "marlin"}, {}, "marlin"),
        ("gptq", {"bits": 8}, {}, "do not fit together"),
        ("gptq", {}, {"model.layers.0.mlp.up_proj.g_idx": np.zeros(128, np.int32)}, "do not fit"),
        ("packed, symmetric", compressed("pack-quantized", 4), {}, "do not fit together"),
        ("int-quantized", compressed("int-quantized", 8, symmetric=False), {}, "do not fit"),
        ("awq", {"version": "gemv"}, {}, "gemv"),
        ("awq", {}, {"mlp.act.scales": np.ones(3)}, "mlp.act.scales"),
        ("int-quantized", {"transform_config": {"rotation": 1}}, {}, "not supported"),
        ("int-quantized", compressed("int-quantized", 8, type="float"), {}, "not supported"),
    ],
)
def test_other_kinds_are_refused(tmp_path, kind, settings, extra, words):
    save_quantised(tmp_path, kind, settings, extra)
    with pytest.raises(tc.Error, match=words):
        tc.from_pretrained(tmp_path)
