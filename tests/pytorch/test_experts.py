"""Mixtures of experts, against PyTorch."""

import pytest
import torch
from support import assert_matches_torch, assert_same_results
from tiny_models import from_config, tokens

import tilecast as tc


class Mixture(torch.nn.Module):
    """Is told which two of its experts each row goes to."""

    def __init__(self, count=5, width=64, inner=96):
        super().__init__()
        self.up = torch.nn.Parameter(torch.randn(count, 2 * inner, width) * width**-0.5)
        self.down = torch.nn.Parameter(torch.randn(count, inner, width) * inner**-0.5)

    def forward(self, x, chosen):
        rows = x[:, None, :, None].expand(-1, 2, -1, -1)
        gate, up = (self.up[chosen] @ rows).squeeze(-1).chunk(2, -1)
        return x + ((gate.sigmoid() * up)[:, :, None] @ self.down[chosen]).sum((1, 2))


def routed(rows, experts=5):
    return torch.randn(rows, 64), torch.randint(experts, (rows, 2))


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-5), ("16bit", 1e-3), ("8bit", 2e-2)]
)
def test_runs_of_every_length_at_each_precision(precision, tolerance):
    calls = routed(7), routed(1), routed(300), routed(150, experts=1)
    program = assert_matches_torch(Mixture(), *calls, tolerance=tolerance, precision=precision)
    assert program.explain().count("grouped_") == 2
    x, chosen = calls[2]
    assert torch.equal(program(x[:1], chosen[:1]), program(x, chosen)[:1])


def test_only_the_chosen_experts_count_and_updates_reach_them():
    model, inputs = Mixture(), routed(9, experts=4)
    program = tc.compile(model, inputs)
    with torch.no_grad():
        model.up[4], model.down[0] = torch.nan, 1
        program.update_weights(model.state_dict())
        assert_same_results(program(*inputs), model(*inputs))
    with pytest.raises(tc.InputError, match="index 5 is outside a table of 5"):
        program(inputs[0], torch.full((9, 2), 5))


def test_experts_are_sharded_over_a_mesh():
    program = assert_matches_torch(Mixture(), routed(6), routed(11), mesh=tc.Mesh((2, 2)))
    assert "all-reduces: 1" in program.explain()


def test_grouped_mm_with_empty_groups():
    class Grouped(Mixture):
        def forward(self, x, ends):
            return torch._grouped_mm(x.bfloat16(), self.up.bfloat16().mT, ends)

    ends = torch.tensor([[2, 2, 3, 8, 8], [0, 9, 9, 9, 16]], dtype=torch.int32)
    calls = (torch.randn(8, 64), ends[0]), (torch.randn(16, 64), ends[1])
    assert_matches_torch(Grouped(), *calls, tolerance=1e-2)


def test_a_model_of_transformers_is_saved(tmp_path):
    model, inputs = from_config("mixtral", num_local_experts=4), tokens(3, 9)
    model.set_experts_implementation("eager")
    tc.compile(model, tokens(2, 5), check="error").save(tmp_path / "m.tcast")
    is_real = inputs["attention_mask"].bool()
    actual = tc.load(tmp_path / "m.tcast")(**inputs)["last_hidden_state"]
    with torch.no_grad():
        assert_same_results(actual[is_real], model(**inputs).last_hidden_state[is_real], 1e-4)
