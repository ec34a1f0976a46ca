import re

import pytest
import torch
from tiny_models import saved

from tilecast.checking.divergence import mean_divergence
from tilecast.cli.main import main


def test_it_is_torchs_over_the_real_positions():
    (expected, actual), mask = torch.randn(2, 3, 4, 9), torch.rand(3, 4) > 0.3
    expected[..., 0] = -torch.inf
    pair = (torch.distributions.Categorical(logits=it[mask]) for it in (expected, actual))
    wanted = torch.distributions.kl_divergence(*pair).mean().item()
    assert mean_divergence(expected.numpy(), actual.numpy(), mask.numpy()) == pytest.approx(wanted)


def test_verify_gives_it_for_a_language_model(tmp_path, capsys):
    saved(tmp_path, "gpt2", "AutoModelForCausalLM")
    assert main(["verify", str(tmp_path)]) == 0
    assert abs(float(re.search(r"KL divergence: (\S+)", capsys.readouterr().out)[1])) < 1e-9
