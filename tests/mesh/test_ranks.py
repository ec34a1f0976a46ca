"""Two real ranks on loopback. One launch makes every observation."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from graph_support import assert_close
from mesh.launching import run_on_two_ranks
from safetensors.torch import save_model
from tiny_models import from_config, tokens

import tilecast as tc


def llama():
    """With one group of heads, whose keys and values both ranks compute."""
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_key_value_heads": 1}
    return from_config("llama", "AutoModelForCausalLM", **sizes).requires_grad_(False)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """What one process gives, and what each rank saw."""
    torch.manual_seed(0)
    folder, model, new, inputs = tmp_path_factory.mktemp("ranks"), llama(), llama(), tokens(3, 6)
    alone = tc.compile(model, inputs)
    alone.save(folder / "model.tcast")
    np.savez(folder / "inputs.npz", **{name: it.numpy() for name, it in inputs.items()})
    save_model(new, folder / "new.safetensors")
    expected = {
        "logits": model(**inputs).logits.numpy(),
        "updated": new(**inputs).logits.numpy(),
        "mask": inputs["attention_mask"].numpy()[..., None],
        "bytes": alone._executable.weights.nbytes,
    }
    run_on_two_ranks(Path(__file__).with_name("rank_script.py"), folder)
    return expected, [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def test_arrays_of_different_shapes_are_exchanged(launch):
    for seen in launch[1]:
        assert seen["exchanged"] == [[[0, 0]], [[1, 1], [1, 1]]]


@pytest.mark.parametrize("case", ["columns", "rows", "one sample", "packed", "updated"])
def test_both_ranks_get_the_models_results(launch, case):
    expected, (first, second) = launch
    variants = {
        "one sample": expected["logits"][:1],
        "packed": np.where(expected["mask"], expected["logits"], 0),
        "updated": expected["updated"],
    }
    assert first[case] == second[case]
    assert_close(np.array(first[case], np.float32), variants.get(case, expected["logits"]))


def test_each_rank_holds_about_half_of_the_weights(launch):
    expected, ranks = launch
    for rank, seen in enumerate(ranks):
        assert 0.5 <= seen["bytes"] / expected["bytes"] <= 0.6
        assert f"mesh 1x2, rank {rank}" in seen["plan"]
        assert seen["plan"].count("all_reduce (host step)") == 2


def test_every_rank_hears_of_bad_input(launch):
    for seen in launch[1]:
        assert all("is outside a table of 99 entries" in it for it in seen["bad index"])
        assert "the ranks were given different inputs" in seen["different inputs"]
        assert "different models or weights" in seen["different weights"]


def test_a_silent_rank_gives_an_error_after_the_timeout(launch):
    seen = launch[1][0]
    message, seconds = seen["silence"]
    assert "was silent for 3 s" in message
    assert 3 <= seconds < 100  # the default is 120
    assert seen["after silence"] == message


def test_a_rank_that_dies_in_a_call_gives_the_other_an_error(launch):
    assert "a rank has died" in launch[1][0]["death"]
