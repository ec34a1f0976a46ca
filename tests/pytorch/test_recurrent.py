"""Recurrent layers are loops, so one program takes any length."""

import pytest
import torch
from support import as_module, assert_matches_torch, assert_same_results
from torch import nn

import tilecast as tc

LAYERS = {
    "lstm": lambda: nn.LSTM(5, 12, 2, batch_first=True, bidirectional=True, dropout=0.5),
    "projected": lambda: nn.LSTM(5, 12, bias=False, proj_size=3),
    "gru": lambda: nn.GRU(5, 12, bidirectional=True),
    "tanh": lambda: nn.RNN(5, 7),
    "relu": lambda: nn.RNN(5, 7, nonlinearity="relu", batch_first=True),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_any_batch_and_length(name):
    assert_matches_torch(
        LAYERS[name](), *[(torch.randn(*it, 5),) for it in [(1, 4), (9, 3), (2, 1)]]
    )


def test_a_given_state_with_no_batch_and_new_weights(tmp_path):
    def inputs(length):
        return torch.randn(length, 5), tuple(torch.randn(2, 2, 6))

    model, other = nn.LSTM(5, 6, 2).eval(), nn.LSTM(5, 6, 2).eval()
    program = assert_matches_torch(model, inputs(3), inputs(8))
    assert tc.verify(program, model, inputs(4)).passed
    assert not tc.verify(program, other, inputs(4)).passed
    program.update_weights(other.state_dict())
    program.save(tmp_path / "lstm.tcast")
    longer = inputs(11)
    assert_same_results(tc.load(tmp_path / "lstm.tcast")(*longer), other(*longer))


@pytest.mark.slow
def test_a_layer_beside_an_op_that_is_decomposed():
    model = nn.Sequential(nn.GLU(), nn.GRU(3, 4), as_module(lambda pair: pair[0][-1]))
    assert_matches_torch(model, (torch.randn(4, 2, 6),), (torch.randn(7, 3, 6),))


def test_dropout_between_layers_is_refused_in_training():
    with pytest.raises(tc.ModelError, match="training mode"):
        tc.compile(nn.GRU(3, 4, 2, dropout=0.5), (torch.ones(2, 2, 3),))
