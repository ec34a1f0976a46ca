"""Models that write to themselves or to their inputs, and what capture leaves behind."""

import copy
import functools
import gc
import logging
import pickle
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import as_module, assert_matches_torch, assert_same_results
from tiny_models import from_config, tokens
from torch import nn
from torch.nn import functional as F

import tilecast as tc
from tilecast.runtime.arguments import share_memory
from tilecast.runtime.tensors import TorchArray

X = torch.linspace(-1, 1, 8).reshape(2, 4)
TABLES = {}


class Holder(nn.Module):
    """Runs `step(self, x)`, with the attributes that it is given."""

    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, x):
        return self.step(self, x)


def recurrent(self, x):
    self.last_input = x
    y, self.state = self.lstm(x, self.state)
    return y


def in_a_list(self, x):
    self.state.append(x)
    return sum(self.state)


def in_an_object(self, x):
    self.state.total = self.state.total + x.sum()
    return x + self.state.total


def from_the_first_call(self, x):
    if not hasattr(self, "state"):
        self.state = x.mean()
    return x - self.state


def after_warming_up(self, x):
    self.state += 1
    return x * 2 if self.state > 1000 else x


def replaced(self, x):
    self.state = 0.999 * self.state + 0.001 * x.mean(0)
    return x - self.state


def in_place(self, x):
    self.state.add_(x.mean(0))
    return x - self.state


@pytest.mark.parametrize(
    ("step", "state"),
    [
        (recurrent, lambda: None),
        (recurrent, lambda: (torch.ones(1, 4), torch.ones(1, 4))),
        (in_a_list, list),
        (in_an_object, lambda: SimpleNamespace(total=0)),
        (from_the_first_call, None),
        (after_warming_up, int),
        (replaced, lambda: torch.zeros(4)),
        (replaced, lambda: nn.Buffer(torch.zeros(4))),
        (in_place, lambda: torch.zeros(4)),
        (in_place, lambda: nn.Buffer(torch.zeros(4))),
    ],
)
def test_state_between_calls_is_refused_by_name(step, state):
    model = nn.Sequential(Holder(step, lstm=nn.LSTM(4, 4), **{"state": state()} if state else {}))
    untouched = copy.deepcopy(model.eval())
    with pytest.raises(tc.ModelError, match=r"between calls, in '0\.state'; take the state as"):
        tc.compile(model, (X,), check="off")
    assert_same_results(model(X).detach(), untouched(X).detach())


def test_state_in_a_closure_is_refused_and_left_as_it_was():
    def step(x):
        kept["total"] = kept["total"] + x
        return kept["total"]

    kept = {"total": 0}
    with pytest.raises(tc.ModelError, match=r"keeps state .*'total'"):
        tc.compile(as_module(step), (X,))
    assert kept == {"total": 0}


def ramp(x):
    return torch.arange(x.shape[1], dtype=x.dtype)


def memo_in_a_dict(self, x):
    return x + self.tables.setdefault(x.dtype, torch.arange(4.0))


def memo_by_length(self, x):
    if x.shape[0] not in self.tables:
        self.tables[x.shape[0]] = torch.arange(x.shape[0])[:, None]
    return x + self.tables[x.shape[0]]


def memo_in_a_new_attribute(self, x):
    if not hasattr(self, "table") or len(self.table) < x.shape[1]:
        self.table = ramp(x)
    return x + self.table[: x.shape[1]]


def memo_in_a_global(self, x):
    return x + TABLES.setdefault("ramp", torch.arange(4.0))


@functools.lru_cache
def cached_ramp(length):
    return torch.arange(float(length))


def memo_in_a_function(self, x):
    return x + cached_ramp(4)


def only_kept_to_look_at(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    self.weights = x.softmax(-1)
    return self.weights * 2


@pytest.mark.parametrize(
    "step",
    [
        memo_in_a_dict,
        memo_by_length,
        memo_in_a_new_attribute,
        memo_in_a_global,
        memo_in_a_function,
        only_kept_to_look_at,
    ],
)
@pytest.mark.parametrize("is_refused", [False, True])
def test_harmless_writes_compile_and_leave_nothing_behind(step, is_refused):
    TABLES.clear()
    cached_ramp.cache_clear()
    last = as_module(lambda y: y if not is_refused or y.sum() > 0 else -y)
    model = nn.Sequential(Holder(step, tables={}), last)
    names = {*vars(model[0])}
    if is_refused:
        with pytest.raises(tc.ModelError, match="data-dependent"):
            tc.compile(model, (X,))
    else:
        result = tc.compile(model, (X,))(X + 1)
    assert ({*vars(model[0])}, model[0].tables, TABLES) == (names, {}, {})
    expected = model(X + 1)
    assert type(expected) is torch.Tensor
    if not is_refused:
        assert_same_results(result, expected)


def test_hooks_and_closures_follow_the_copy_and_keep_nothing():
    class Tapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.seen, self.lock = nn.Linear(4, 4), {}, threading.Lock()
            self.layer.register_forward_hook(lambda _, __, y: self.seen.update(y=y))
            self.layer.register_forward_hook(lambda _, __, y: recorded.append(y))
            self.again = lambda x: self.layer(x)

        def forward(self, x):
            return self.again(x).tanh() + self.seen["y"]

    recorded, model = [], Tapped()
    program = tc.compile(model, (X,), precision={"layer": "float32"})
    assert (model.seen, recorded) == ({}, [])
    assert_same_results(program(X), model(X).detach())


def test_trial_runs_change_no_weight_and_draw_no_random_number():
    def step(self, x):
        if not torch.compiler.is_exporting():
            self.layer.weight[0].add_(1)
            self.norm.train()(x)
        torch.rand(3)
        return x * 2

    def random_states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    model = Holder(step, layer=nn.Linear(4, 4), norm=nn.BatchNorm1d(4))
    weights, states = copy.deepcopy(model.state_dict()), random_states()
    assert tc.verify(tc.compile(model, (X,)), model, (X,))
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert random_states() == states and not model.norm.training


def test_a_buffer_that_is_overwritten_before_it_is_read_is_no_state():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 8}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    model = from_config("phi3", rope_parameters=rope, original_max_position_embeddings=8)
    model.config.use_cache = False
    assert_matches_torch(model, tokens(2, 5), tokens(2, 12), tokens(1, 8))


@pytest.mark.parametrize(
    "same",
    [
        nn.Dropout().eval(),
        nn.Dropout1d().eval(),
        nn.AlphaDropout().eval(),
        lambda h: F.dropout(h, 0.0),
        lambda h: torch.dropout(h, 0.5, train=False),
        lambda h: h.float().contiguous().type_as(h).flatten(1),
    ],
)
def test_an_op_that_returns_its_input_shares_later_writes(same):
    def model(x):
        h = x * 3
        out = same(h)
        out += x
        return out, h

    assert_matches_torch(model, (X,))


def test_inputs_that_share_memory_are_refused_if_one_is_written(tmp_path):
    def model(q, k):
        q *= 0.5
        return q @ k.T

    program = tc.compile(as_module(model), (X, X))
    program.save(tmp_path / "m.tcast")
    both = torch.randn(3, 8)
    for run in program, tc.load(tmp_path / "m.tcast"), pickle.loads(pickle.dumps(program)):
        for q, k in (X, X), (X.numpy(), X.numpy()), (both[:, :4], both[1:, 2:6]):
            with pytest.raises(tc.InputError, match=r"writes to .*\[0\].*shares memory with"):
                run(q, k)
        assert_same_results(run(*both.chunk(2, 1)), model(*both.clone().chunk(2, 1)))


def test_tensors_that_stay_on_their_device_are_compared_by_address():
    left, right = map(TorchArray, torch.ones(3, 8).chunk(2, 1))
    assert share_memory(left, left[1:]) and not share_memory(left, right)


def test_other_threads_do_not_notice_a_trace(capsys):
    def meanwhile():
        meeting.wait()
        try:
            print("heard", file=sys.stderr)
            logging.getLogger("torch.export").error("logged")
            with pytest.raises(UserWarning):
                warnings.warn("raised", stacklevel=1)
            return model(X).detach(), gc.isenabled()
        finally:
            meeting.wait()

    def step(self, x):
        if type(x) is not torch.Tensor:
            meeting.wait(), meeting.wait()
            warnings.warn("dropped", stacklevel=1)
            logging.getLogger("torch.export").error("dropped")
        return self.twice(x)

    layer, meeting, logged = nn.Linear(4, 4), threading.Barrier(2, timeout=60), []
    model = Holder(step, twice=nn.Sequential(layer, layer))
    handler = logging.Handler()
    handler.emit = lambda record: logged.append(record.msg)
    logging.getLogger("torch.export").addHandler(handler)
    try:
        with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="error"):
            seen = pool.submit(meanwhile)
            program = tc.compile(model, (X,))
    finally:
        logging.getLogger("torch.export").removeHandler(handler)
    result, was_collecting = seen.result()
    assert_same_results(result, program(X))
    assert was_collecting and logged == ["logged"] and "heard" in capsys.readouterr().err
