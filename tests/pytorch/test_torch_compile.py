"""tilecast as a back end of `torch.compile`."""

import numpy as np
import pytest
import torch
from support import assert_same_results
from tiny_models import from_config, tokens
from torch import nn

from tilecast import torch_backend


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """Every program that the back end has compiled."""

    def recording(*args, **kwargs):
        made.append(compile_(*args, **kwargs))
        return made[-1]

    made, compile_ = [], torch_backend.compile_into
    monkeypatch.setattr(torch_backend, "compile_into", recording)
    torch.compiler.reset()
    with torch.no_grad():
        yield made


def compiled(model, **options):
    return torch.compile(model, backend="tilecast", **options)


def small():
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU()).eval()


def test_one_program_serves_every_size(programs):
    model = from_config("bert")
    fast = compiled(model, dynamic=True, options={"threads": 1})
    for inputs in tokens(2, 9), tokens(3, 20):
        assert_same_results(fast(**inputs), model(**inputs))
    assert len(programs) == 1 and "packed_attention" in programs[0].explain()


def test_changes_to_weights_are_seen(programs):
    model, x = small(), torch.randn(3, 4)
    fast = compiled(model)
    changes = [
        lambda: None,
        lambda: model[0].weight[1, 2].add_(5),
        lambda: model[0].weight.data.mul_(2),
        lambda: model[1].running_mean.sub_(1),
        lambda: setattr(model[0], "bias", nn.Parameter(torch.ones(5))),
        lambda: model.load_state_dict(small().state_dict()),
    ]
    for change in changes:
        change()
        for _ in range(2):
            assert_same_results(fast(x), model(x))
    assert len(programs) == len(changes)


def test_modules_that_share_a_graph_keep_their_own_weights(programs):
    models, x = [small(), small()], torch.randn(3, 4)
    run = compiled(lambda model: model(x))
    for model in models * 2:
        assert_same_results(run(model), model(x))
    assert len(programs) == 2


def test_numbers_may_change_between_calls():
    def scaled(x, count, factor):
        return x[:count] * factor

    fast, x = compiled(scaled), torch.randn(9).add_(1)
    for numbers in (2, 0.5), (3, 1.5), (4, 2.5):
        assert_same_results(fast(x, *numbers), scaled(x, *numbers))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_to_an_input_is_refused(mode):
    with mode(), pytest.raises(Exception, match="writes to its inputs"):
        compiled(lambda x: x[1:].add_(1) * 2)(torch.ones(3))


def test_a_mode_is_refused():
    with pytest.raises(Exception, match="for torch's own back end"):
        compiled(torch.sin, mode="max-autotune")(torch.ones(3))


@pytest.mark.parametrize(
    ("mode", "rows", "part"),
    [(torch.inference_mode, 5000, lambda it: it), (torch.no_grad, 1000, lambda it: it.data)],
)
def test_a_write_that_torch_does_not_count_is_seen(mode, rows, part):
    with mode():
        model, ids = nn.Embedding(rows, 16), torch.tensor([3, 500])
        fast = compiled(model)
        fast(ids)
        part(model.weight)[500, 1] = 1
        assert_same_results(fast(ids), model(ids))


def test_values_of_a_number_share_the_weights_but_not_their_constants(monkeypatch):
    def scaled(x, factor):
        return layer(x) * factor + torch.tensor([factor] * 5)

    def recording(*args):
        programs.append(compile_into(*args))
        return programs[-1]

    layer, x, programs = nn.Linear(4, 5), torch.randn(3, 4), []
    compile_into = torch_backend.compile_into
    monkeypatch.setattr(torch_backend, "compile_into", recording)
    fast = compiled(scaled, dynamic=True)
    for factor in 0.5, 1.5, 2.5, 0.5:
        assert_same_results(fast(x, factor), scaled(x, factor))
    prepared = (it._executable.weights.by_label.values() for it in programs[-2:])
    packed = [max((it.array for it in each), key=np.size) for each in prepared]
    assert packed[0] is packed[1]


def views_of_a_result(x):
    base = x * 2
    return base[1:, ::2], base, base.T, base[0].expand(2, -1)


def overlapping_views(x):
    base = (x + 1).T.exp()
    return base[:2], base[1:]


@pytest.mark.parametrize(
    "before_the_break",
    [
        views_of_a_result,
        overlapping_views,
        lambda x: (x[1:, 1:], x.sin()),
        lambda x: (x.clone(), x.clone(), x + 0),
        lambda x: (x.sin().T,),
    ],
)
def test_results_share_memory_across_a_graph_break_as_in_eager(before_the_break):
    @torch.compiler.disable
    def write(tensor):
        tensor.add_(1)
        tensor.contiguous().mul_(2)

    def model(x):
        results = before_the_break(x)
        write(results[0])
        return results

    fast = compiled(model, dynamic=True)
    for shape in (4, 5), (7, 3):
        ours = torch.randn(shape)
        theirs = ours.clone()
        assert_same_results((fast(ours[1:]), ours), (model(theirs[1:]), theirs))
