"""Results whose sizes come from values, and branches on values, against eager."""

import pytest
import torch
from support import as_module, assert_matches_torch, assert_same_results
from torch import nn

import tilecast as tc


def inputs():
    """Mixed, with nothing positive, with one, with all, and with repeats."""
    mixed, one = torch.randn(5, 7), -torch.ones(3, 2)
    one[1, 0] = 1
    cases = torch.randn(4, 6), mixed, -mixed.abs(), one, mixed.abs(), (mixed * 2).round()
    return [(x,) for x in (*cases, torch.randn(1, 1), torch.randn(40, 70))]


MODELS = {
    "nonzero": lambda x: (x.relu().nonzero(), *torch.where(x[0] > 0)),
    "mask": lambda x: (x[x > 0], x.masked_select(x[:1] > 0)),
    "rows": lambda x: (x[x[:, 0] > 0].softmax(-1), x[:, x[0] > 0].sum(1), x[x > 0].mean()),
    "a mask of a mask": lambda x: (kept := x[x > 0])[kept > kept.mean()] * 2,
    "unique": lambda x: x.round().unique(return_inverse=True, return_counts=True),
    "unique of a mask": lambda x: x.long()[x > 0].unique(),
    "runs": lambda x: (x > 0).long().unique_consecutive(return_counts=True),
    "repeat": lambda x: x.repeat_interleave((x[0] * 2).relu().long(), 1),
    "arange": lambda x: torch.arange((x > 0).sum()) * 2,
    "slice": lambda x: x[:, : x[0].argmax()],
    "numbers": lambda x: x * (x.max().item() + 1) + x.min().long().item(),
    "a size as a result": lambda x: x[x > 0].shape[0],
    "cond": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin() * 2, lambda y: y.relu() - 1, (x,)),
    "cond on a size": lambda x: torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x,)),
}


@pytest.mark.parametrize("name", MODELS)
def test_sizes_follow_the_values(name):
    if torch.__version__ < "2.12" and name in ("unique", "slice"):
        with pytest.raises(tc.Error, match=r"in the wrong type|data-dependent"):
            tc.compile(as_module(MODELS[name]), inputs()[0], check="off")
        return
    assert_matches_torch(MODELS[name], *inputs(), check="error")


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.expert, self.other = nn.Linear(8, 1), nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        (rows,) = torch.where(self.gate(x)[:, 0] > 0)
        y = x.index_add(0, rows, self.expert(x[rows]))
        return torch.cond(y.sum() > 0, self.expert, self.other, (y,))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"mesh": tc.Mesh((2, 2))}])
def test_such_a_program_is_saved_updated_verified_and_profiled(tmp_path, options):
    model, x = Routed().eval(), torch.randn(9, 8)
    tc.compile(model, (x,), check="error").save(tmp_path / "m.tcast")
    program, new = tc.load(tmp_path / "m.tcast", **options), Routed().eval()
    program.update_weights(new.state_dict())
    for given in x, x + 3, x[:4] - 3:
        with torch.no_grad():
            assert_same_results(program(given), new(given))
    assert tc.verify(program, new, (x,)) and program.profile(x).steps
    assert "the data now gives the size u0" in program.explain()


@pytest.mark.parametrize(
    ("model", "bad", "message"),
    [
        (
            lambda x: x[x > 0] + x[x < 0],
            [1.0, 2.0, 3.0, -1.0, -1.0],
            "u0 = 3; the model needs",
        ),
        (lambda x: torch.arange(x.sum().long()), [-3.0, 0.0], "u0 = -3; the model needs"),
        (lambda x: x.repeat_interleave(x.long() + 2), [-3.0, 5.0], "index -1 is outside"),
        (lambda x: torch.zeros(x.sum().long()), [1e15, 0.0], "memory"),
    ],
)
def test_a_size_that_the_model_cannot_take_is_refused(model, bad, message):
    program = assert_matches_torch(model, (torch.tensor([2.0, -1.0, 3.0, -2.0]),))
    with pytest.raises(tc.Error, match=message):
        program(torch.tensor(bad))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: torch.cond(x.sum() > 0, lambda y: y[1:] * 2, torch.sin, (x,)), "same shapes"),
        (
            lambda x: torch.cond(x[0] > 0, lambda y: y[y > 0].sum(), lambda y: y.sum(), (x,)),
            "inside a loop or a branch",
        ),
    ],
)
def test_what_a_branch_cannot_do_is_refused(model, message):
    with pytest.raises(tc.UnsupportedError, match=message):
        tc.compile(as_module(model), (torch.randn(5),))
