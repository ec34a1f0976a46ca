"""What `from_pretrained` advises when it cannot load."""

import json

import huggingface_hub
import pytest
from tiny_models import saved

import tilecast as tc


def configured(**changes):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return change


def as_adapter(folder):
    (folder / "config.json").unlink()
    (folder / "adapter_config.json").write_text('{"r": 2}')


def as_onnx(folder):
    (folder / "model.safetensors").rename(folder / "model.onnx")


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (as_adapter, "is an adapter that names no base model"),
        (as_onnx, "no weights for PyTorch; ONNX is not read"),
        (lambda it: (it / "config.json").unlink(), "has no config.json"),
        (lambda it: (it / "config.json").write_text("{"), "damaged"),
        (lambda it: (it / "model.safetensors").write_text("cut short"), "damaged"),
        (configured(model_type="newer"), "upgrade transformers"),
        (configured(model_type="own", auto_map={"AutoConfig": "own.Config"}), "trust its code"),
        (
            configured(quantization_config={"quant_method": "gptq", "bits": 4}),
            "saved with these weights",
        ),
        (configured(vocab_size=50), "saved with these weights"),
    ],
)
def test_a_folder_is_never_blamed_on_the_network(tmp_path, spoil, advice):
    saved(tmp_path, "bert")
    spoil(tmp_path)
    with pytest.raises(tc.ModelError, match=advice) as caught:
        tc.from_pretrained(tmp_path)
    assert "network" not in caught.value.fix


def test_what_is_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    (tmp_path / "m.tcast").touch()
    for name, advice in [
        (tmp_path / "m.tcast", "with tc.load"),
        (tmp_path / "absent", "no such folder"),
        ("nobody/nothing", "HF_HUB_OFFLINE"),
    ]:
        with pytest.raises(tc.ModelError, match=advice):
            tc.from_pretrained(name)


def test_a_checkpoint_of_sentence_transformers_may_lack_its_saved_head(tmp_path):
    saved(tmp_path, "bert")
    configured(architectures=["BertForMaskedLM"])(tmp_path)
    with pytest.raises(tc.ModelError, match="has no trained"):
        tc.from_pretrained(tmp_path)
    (tmp_path / "modules.json").write_text("[]")
    assert type(tc.from_pretrained(tmp_path)).__name__ == "BertModel"
