"""Replacing weights under a running program."""

import copy
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tiny_models import bert, tokens
from torch import nn

import tilecast as tc
from tilecast.backends.cpu import jit
from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.runtime.weights import store

X = torch.linspace(-1, 1, 24).reshape(3, 8)


def mlp():
    return nn.Sequential(nn.Linear(8, 40), nn.Tanh(), nn.Linear(40, 8))


def assert_equal(expected, actual):
    report = tc.compare(expected, actual, tolerance=0)
    assert report.passed, report


@pytest.mark.parametrize("precision", ["float32", "16bit", "8bit"])
def test_an_update_equals_a_fresh_compile(precision, tmp_path, monkeypatch):
    old, new = (bert(num_hidden_layers=1, hidden_size=64) for _ in range(2))  # enough to quantise
    inputs = tokens(2, 9)
    program, fresh = (tc.compile(it, inputs, precision=precision) for it in (old, new))
    program.save(path := tmp_path / "m.tcast")
    before, stored, loaded = program(**inputs), path.read_bytes(), tc.load(path)
    save_file(new.state_dict(), tmp_path / "new.safetensors")

    with monkeypatch.context() as patch:
        patch.setattr(jit, "load", lambda *_: pytest.fail("a kernel was compiled"))
        loaded.update_weights(tmp_path / "new.safetensors")
        for name, tensor in new.state_dict().items():
            program.update_weights({name: tensor})
    assert_equal(fresh(**inputs), program(**inputs))
    assert_equal(fresh(**inputs), loaded(**inputs))

    assert path.read_bytes() == stored
    assert_equal(before, tc.load(path)(**inputs))
    loaded.save(path)
    assert_equal(fresh(**inputs), tc.load(path)(**inputs))


@pytest.mark.parametrize("precision", ["float32", "16bit"])
def test_a_b_a_through_a_folded_batch_norm(precision):
    def network():
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 64)
        for statistic in layers[1].weight, layers[1].running_mean, layers[1].running_var:
            nn.init.uniform_(statistic, 0.5, 2)
        return nn.Sequential(*layers).eval()

    a, b, x = network(), network(), torch.randn(2, 3, 6, 6)
    program = tc.compile(a, (x,), precision=precision)
    first = program(x)
    program.update_weights(b.state_dict())
    assert_equal(tc.compile(b, (x,), precision=precision)(x), program(x))
    program.update_weights({"1.running_var": b[1].running_var.mul_(3)})
    assert tc.compare(b(x), program(x), tolerance=1e-2)
    program.update_weights(a.state_dict())
    assert_equal(first, program(x))


def test_tied_weights_change_together(tmp_path):
    module, ids = nn.Sequential(nn.Embedding(11, 4), nn.Linear(4, 11)), torch.arange(11)
    module[1].weight = module[0].weight
    tc.compile(module, (ids,)).save(tmp_path / "m.tcast")
    for program in tc.compile(module, (ids,)), tc.load(tmp_path / "m.tcast"):
        for names in ["0.weight"], ["1.weight"], ["0.weight", "1.weight"]:
            nn.init.normal_(module[0].weight)
            program.update_weights({name: module[0].weight.clone() for name in names})
            assert tc.compare(module(ids), program(ids))
        with pytest.raises(tc.InputError, match=r"'0\.weight' and '1\.weight' are tied"):
            program.update_weights({"0.weight": torch.ones(11, 4), "1.weight": torch.zeros(11, 4)})


def test_any_strides_and_narrower_types_are_taken_and_copied(tmp_path):
    module = mlp()
    program, weight = tc.compile(module, (X,)), torch.randn(8, 40).bfloat16().T
    module[0].weight.data = weight.float()
    program.update_weights({"0.weight": weight, "0.bias": module[0].bias.detach().numpy()})
    weight.zero_()
    program.save(tmp_path / "m.tcast")
    assert tc.compare([module(X)] * 2, [program(X), tc.load(tmp_path / "m.tcast")(X)])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"2.wieght": torch.ones(8, 40)}, "no weight '2.wieght'; did you mean '2.weight'"),
        ({7: torch.ones(1)}, "no weight 7"),
        ({"2.weight": torch.ones(40, 8)}, r"'2.weight' has shape \[40, 8\].*takes \[8, 40\]"),
        ({"2.bias": np.ones(8)}, "'2.bias' is float64; convert it to float32"),
        ({"2.bias": np.array([None] * 8)}, "'2.bias' is object"),
        ({"2.bias": [0.0] * 8}, "'2.bias' is list"),
        ({"2.bias": torch.ones(8, device="meta")}, "'2.bias' is on meta"),
    ],
)
def test_one_bad_weight_changes_nothing(bad, message):
    program = tc.compile(mlp(), (X,))
    before = program(X)
    with pytest.raises(tc.InputError, match=message):
        program.update_weights({"0.bias": torch.ones(40), **bad})
    assert_equal(before, program(X))


def test_what_is_not_weights_is_named(tmp_path):
    program = tc.compile(mlp(), (X,))
    torch.save({}, tmp_path / "pickled.pt")
    for given, message in (mlp(), "are Sequential"), (tmp_path / "pickled.pt", "not a safetensors"):
        with pytest.raises(tc.Error, match=message):
            program.update_weights(given)


def test_a_recipe_that_fails_changes_nothing(tmp_path):
    class Picker(nn.Embedding):
        def forward(self, x):
            return x * self.weight.sum() + super().forward(self.row)

    module = Picker(4, 8)
    module.register_buffer("row", torch.tensor([1]))
    program = tc.compile(module, (X,))
    with pytest.raises(tc.InputError, match="index 9 is outside"):
        program.update_weights({"weight": torch.ones(4, 8), "row": torch.tensor([9])})
    program.save(tmp_path / "m.tcast")
    assert tc.compare([module(X)] * 2, [program(X), tc.load(tmp_path / "m.tcast")(X)])


def test_too_little_memory_is_refused_in_advance(monkeypatch):
    def refuse(size):
        raise tc.ResourceError("no memory")

    program = tc.compile(mlp(), (X,))
    monkeypatch.setattr(store, "require_memory", refuse)
    with pytest.raises(tc.ResourceError, match="fewer weights at a time"):
        program.update_weights(mlp().state_dict())


@pytest.mark.parametrize("threads", [1, 2])
def test_callers_see_old_or_new_and_never_a_mixture(threads):
    versions, x = [mlp(), mlp()], np.tile(X.numpy(), (200, 1))
    program = tc.compile(versions[1], (x,), threads=threads)
    answers = {tc.compile(it, (x,))(x).tobytes() for it in versions}
    finished = threading.Event()

    def call(_):
        seen = set()
        while not finished.is_set():
            seen.add(program(x).tobytes())
        return seen

    with ThreadPoolExecutor(8) as callers:
        seen = callers.map(call, range(8))
        try:
            for turn in range(16):
                program.update_weights(versions[turn % 2].state_dict())
                program(x)
        finally:
            finished.set()
        assert set().union(*seen) == answers


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.posix
def test_a_forked_child_has_weights_of_its_own(tmp_path):
    program, x = tc.compile(mlp(), (X,)), X.numpy()
    context, before = multiprocessing.get_context("fork"), program(x)
    parent_has_updated = context.Event()

    def child():
        parent_has_updated.wait()
        program.save(tmp_path / "child.tcast")
        program.update_weights({"0.bias": np.ones(40, np.float32)})

    process = context.Process(target=child, daemon=True)
    program._module.weights.lock.while_reading(process.start)  # as if a call were running
    program.update_weights({"2.bias": np.ones(8, np.float32)})
    parent_has_updated.set()
    process.join(60)
    assert process.exitcode == 0
    program.save(tmp_path / "parent.tcast")
    assert_equal(before, tc.load(tmp_path / "child.tcast")(x))
    assert_equal(program(x), tc.load(tmp_path / "parent.tcast")(x))


class Viewer(nn.Linear):
    """Keeps views of its own weight, as an attribute, a buffer and a single number."""

    def __init__(self):
        super().__init__(8, 8)
        self.turned, self.corner = self.weight.detach().T, self.weight.detach()[1, 2]
        self.register_buffer("rows", self.weight.detach()[2:5, ::2])

    def forward(self, x):
        return super().forward(x) + x @ self.turned * self.corner + self.rows.sum()


def test_views_of_a_weight_change_with_it(tmp_path):
    module = Viewer()
    program = tc.compile(module, (X,))
    program.save(tmp_path / "m.tcast")
    programs = program, tc.load(tmp_path / "m.tcast"), copy.copy(program)
    for name in "weight", "rows":
        new = {name: torch.randn_like(getattr(module, name))}
        module.load_state_dict(new, strict=False)
        for it in programs:
            it.update_weights(new)
            assert tc.compare(module(X), it(X))
    program.update_weights(Viewer().state_dict())
    with pytest.raises(tc.InputError, match="shares memory with another"):
        program.update_weights({"weight": torch.ones(8, 8), "rows": torch.zeros(3, 4)})


@pytest.mark.parametrize("source", ["graph", "untyped graph", "jax"])
def test_one_array_that_starts_several_weights_does_not_tie_them(source):
    ones, x = np.ones(8, np.float32), X.numpy()
    weights = {"gain": ones, "bias": ones, "shift": ones[::-1]}
    if source == "jax":
        pytest.importorskip("jax")
        program = tc.compile(
            lambda x, gain, bias, shift: x * gain + bias - shift, (x,), weights=weights
        )
    else:
        graph = tc.Graph()
        gain, bias, shift = (graph.weight(*it) for it in weights.items())
        rows = graph.input("x", x.shape if source == "graph" else None)
        graph.output("y", rows * gain + bias - shift)
        program = tc.compile(graph)
    program.update_weights({"bias": ones * 5})
    assert tc.compare(x + 4, program(x))


@pytest.mark.parametrize("work", ["call", "profile", "save", "update"])
def test_an_update_in_a_signal_handler_is_refused_if_it_would_hang(work, monkeypatch, tmp_path):
    def interrupt(*_):
        signal.raise_signal(signal.SIGTERM)

    program, new = tc.compile(mlp(), (X,)), {"2.bias": torch.ones(8)}
    before, usual = (
        program(X),
        signal.signal(signal.SIGTERM, lambda *_: program.update_weights(new)),
    )
    try:
        with monkeypatch.context() as patch, pytest.raises(tc.UnsupportedError, match="handler"):
            patch.setattr(CpuExecutable, "_call", interrupt)
            patch.setattr("tilecast.runtime.program.write_module", interrupt)
            patch.setattr(store, "follow_all", interrupt)
            {
                "call": lambda: program(X),
                "profile": lambda: program.profile(X),
                "save": lambda: program.save(tmp_path / "m.tcast"),
                "update": lambda: program.update_weights(new),
            }[work]()
        assert_equal(before, program(X))
        interrupt()  # between calls, it is taken
        assert not torch.equal(before, program(X))
    finally:
        signal.signal(signal.SIGTERM, usual)
