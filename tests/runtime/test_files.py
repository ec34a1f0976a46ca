"""Saving and loading, and files that are damaged, foreign or newer."""

import collections
import copy
import dataclasses
import hashlib
import json
import os
import pickle
import random
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from graph_support import COLUMNS, ROWS
from op_cases import CASES
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import as_module, assert_same_results
from tiny_models import POSITIONS, VOCABULARY, bert, tokens

import tilecast as tc
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Graph, Op
from tilecast.ir.printer import format_graph
from tilecast.runtime.tcast.graphs import read_graph, write_graph
from tilecast.runtime.tcast.op_table import STORED_NAMES, STORED_OPS

FIXTURES = Path(__file__).parent / "fixtures"
Pair = collections.namedtuple("Pair", ["first", "second"])
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    program = tc.compile(bert(num_hidden_layers=1), tokens(1, 12))
    program.save(path := tmp_path_factory.mktemp("saved") / "bert.tcast")
    return program, path


@pytest.fixture(scope="module")
def small_program():
    layers = torch.nn.Linear(4, 5), torch.nn.GELU(), torch.nn.LayerNorm(5)
    return tc.compile(torch.nn.Sequential(*layers), (X,))


@pytest.fixture
def small(small_program, tmp_path):
    small_program.save(tmp_path / "small.tcast")
    return tmp_path / "small.tcast"


def reloaded(program, folder, **options):
    program.save(folder / "again.tcast")
    return tc.load(folder / "again.tcast", **options)


def description_of(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["model"])


def rewrite(path, description, version="2"):
    """As one who knows the format would, with a checksum that fits."""
    text = json.dumps(description)
    checksum = hashlib.sha256(text.encode()).hexdigest()
    save_file(load_file(path), path, {"tilecast": version, "model": text, "sha256": checksum})


@pytest.mark.parametrize("share_weights", [True, False])
def test_a_loaded_program_is_bit_equal_at_any_size(saved, share_weights):
    program, path = saved
    loaded = tc.load(path, share_weights=share_weights)
    assert loaded.explain() == program.explain()
    for inputs in tokens(1, 1), tokens(3, 40):
        assert tc.compare(program(**inputs), loaded(**inputs), tolerance=0)
    with pytest.raises(tc.InputError, match="1 to 160"):
        loaded(**tokens(1, POSITIONS + 1))
    with pytest.raises(tc.InputError, match="word_embeddings"):
        loaded(*(it + VOCABULARY for it in tokens(1, 4).values()))


def test_a_model_output_is_read_by_attribute_key_or_position(saved, tmp_path):
    result = reloaded(tc.load(saved[1]), tmp_path)(**tokens(2, 5))
    assert result.start_logits is result["start_logits"] is result[0] is result.to_tuple()[0]
    assert result.loss is None and [*result] == ["start_logits", "end_logits"]
    assert isinstance(result.end_logits, torch.Tensor) and not hasattr(result, "logits")
    assert torch.equal(pickle.loads(pickle.dumps(result)).end_logits, result[-1])


def test_a_file_runs_on_every_tile(saved, target, monkeypatch):
    monkeypatch.setenv("TILECAST_TILE", target.name)
    loaded, inputs = tc.load(saved[1]), tokens(2, 9)
    assert f"{target.name} tile" in loaded.explain()
    assert tc.compare(saved[0](**inputs), loaded(**inputs))


def test_options_are_kept_unless_given(tmp_path):
    program = tc.compile(torch.nn.Sequential(torch.nn.Linear(4, 4)), (X,), precision={"0": "16bit"})
    assert reloaded(program, tmp_path)._module.options == program._module.options
    changed = reloaded(program, tmp_path, precision="float32", threads=1)._module.options
    assert (changed.precision, changed.threads) == ("float32", 1)
    with pytest.raises(tc.OptionError, match="'9' covers no module"):
        reloaded(program, tmp_path, precision={"9": "16bit"})


def test_structures_and_plain_arguments_survive(tmp_path):
    def function(pair, scale, mode):
        x, y = pair
        return [x * scale, {"n": x.shape[0], 3: None}, (7, "text")], Pair(x, y.max(0))

    inputs = (torch.randn(3, 2), torch.randn(4)), 0.5, "fast"
    program = tc.compile(as_module(function), inputs)
    loaded = reloaded(reloaded(program, tmp_path), tmp_path)
    (plain, named), expected = loaded(*inputs), program(*inputs)
    assert_same_results(plain, expected[0])
    assert named.first is named[0] and named.second.indices == expected[1].second.indices
    with pytest.raises(tc.InputError, match="compiled as 'fast'"):
        loaded(*inputs[:2], "slow")


def test_tied_and_narrow_weights_are_stored_once_as_they_are(tmp_path):
    module = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9)).bfloat16()
    module[1].weight = module[0].weight
    program, ids = tc.compile(module, (torch.tensor([1, 2]),)), torch.arange(9)
    assert torch.equal(reloaded(program, tmp_path)(ids), program(ids))
    with safe_open(tmp_path / "again.tcast", "torch") as file:
        assert file.keys() == ["0.weight", "1.bias"]
        assert torch.equal(file.get_tensor("0.weight"), module[0].weight)


@pytest.mark.parametrize("name", CASES)
def test_every_op_survives(name):
    sizes = ops.Input("sizes", F32, (ROWS, COLUMNS))()  # so that every symbol has a source
    graph = Graph((*CASES[name].inputs, sizes), CASES[name].outputs)
    again = read_graph(json.loads(json.dumps(write_graph(graph), allow_nan=False)))
    assert (format_graph(again), again.symbols) == (format_graph(graph), graph.symbols)


def test_every_op_that_a_front_end_can_make_has_a_stored_name():
    classes = [it for name in ops.__all__ if isinstance(it := getattr(ops, name), type)]
    bases = {ops.Slot, ops.View, ops.Check, ops.Control, ops.RowOp}
    assert {*classes} - STORED_NAMES.keys() == bases | {ops.Fused, ops.TruePositions}
    assert all(len(it.python_names) == len(it.fields.split()) for it in STORED_OPS.values())


def test_a_stored_name_outlasts_the_python_one(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Renamed(Op):
        epsilon: float

        def infer(self, x):
            return x

    stored = write_graph(CASES["layer_norm"])
    monkeypatch.setitem(STORED_OPS, "LayerNorm", STORED_OPS["LayerNorm"]._replace(kind=Renamed))
    assert read_graph(stored).outputs[0].op == Renamed(CASES["layer_norm"].outputs[0].op.eps)


def test_format_1_opens_without_torch():
    """The fixture is never to be written again: it is the promise that old files open."""
    script = """
import sys, numpy as np, tilecast as tc
stored = np.load(sys.argv[2])
result = tc.load(sys.argv[1])(stored["ids"], stored["image"], scale=0.5)
assert isinstance(result["logits"], np.ndarray) and result["length"] == stored["ids"].shape[1]
report = tc.compare([stored["logits"], stored["pooled"]], [result["logits"], result["pooled"]])
assert report.passed, report
assert not {"torch", "transformers", "jax"} & {*sys.modules}
"""
    files = FIXTURES / "format1.tcast", FIXTURES / "format1.npz"
    subprocess.run([sys.executable, "-c", script, *files], check=True)


@pytest.mark.posix
def test_a_process_killed_while_saving_leaves_the_old_file(small):
    script = """
import os, signal, sys, tilecast as tc
program = tc.load(sys.argv[1])
program.update_weights({"0.bias": program._module.weights.sources["0.bias"] + 1})
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
program.save(sys.argv[1])
"""
    before = small.read_bytes()
    assert subprocess.run([sys.executable, "-c", script, small]).returncode == -signal.SIGKILL
    assert small.read_bytes() == before


@pytest.mark.posix
def test_saving_keeps_links_and_permissions(small_program, small, tmp_path):
    (tmp_path / "plain").touch()
    assert small.stat().st_mode == (tmp_path / "plain").stat().st_mode
    small.chmod(0o640)
    (link := tmp_path / "link").symlink_to(small)
    small_program.save(link)
    assert link.is_symlink() and small.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name", ["", "absent/m.tcast", "nul\0"])
def test_a_bad_place_to_save_is_named(small_program, tmp_path, name):
    with pytest.raises(tc.FileError, match=tmp_path.name):
        small_program.save(tmp_path / name)
    assert not [*tmp_path.iterdir()]


@pytest.mark.posix
def test_a_link_that_leads_to_itself_is_no_place_to_save(small_program, tmp_path):
    (link := tmp_path / "link").symlink_to(link)
    with pytest.raises(tc.FileError, match="link"):
        small_program.save(link)


def test_a_program_outlives_its_file(small_program, small, tmp_path):
    loaded = tc.load(small)
    small.unlink()
    np.testing.assert_array_equal(reloaded(loaded, tmp_path)(X), small_program(X))


@pytest.mark.parametrize("kept", [0, 1])
def test_a_file_overwritten_in_use_is_not_believed(small_program, small, tmp_path, kept):
    os.utime(small, (0, 0))
    loaded = tc.load(small)
    small.write_bytes(bytes(small.stat().st_size * kept))
    with pytest.raises(tc.FileError, match=r"small\.tcast.*while in use"):
        loaded.save(tmp_path / "other.tcast")
    np.testing.assert_array_equal(loaded(X), small_program(X))


def test_foreign_files_are_named(tmp_path):
    save_file({"w": X}, tmp_path / "weights")
    (tmp_path / "pickled").write_bytes(pickle.dumps(X))
    (tmp_path / "empty").touch()
    getattr(os, "mkfifo", os.mkdir)(tmp_path / "pipe")
    for name in "weights", "pickled", "empty", "pipe", "absent", "":
        with pytest.raises(tc.FileError, match=re.escape(str(tmp_path / name))):
            tc.load(tmp_path / name)
    with pytest.raises(tc.FileError, match="the path is int"):
        tc.load(0)


def test_a_newer_format_asks_for_an_upgrade(small):
    rewrite(small, description_of(small), version="3")
    with pytest.raises(tc.FileError, match=r"format 3.*upgrade"):
        tc.load(small)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (["Teleport", {}, [0]], "no op 'Teleport'; upgrade"),
        (["Fused", {"body": 0}, [0]], "no op 'Fused'"),
        (["concat", {}, [0]], "no op 'concat'"),
        (["Transpose", {"order": "10"}, [0]], "does not take order"),
        (["Transpose", {"order": [0, 5]}, [0]], "no order of 2 axes"),
        (["Softmax", {}, [-1]], "undefined"),
        (["Slice", {"axis": 1, "start": 3, "length": 9}, [0]], "reaches outside"),
        (["Iota", {"shape": [-3], "formula": 0}, []], "impossible type"),
        (["Iota", {"shape": [{"size": [[1, "n"]]}], "formula": 0}, []], "not a size of an input"),
        (["Iota", {"shape": json.loads("[" * 40 + "]" * 40), "formula": 0}, []], "nested over"),
        (["Constant", {"data": {"bytes": "00"}, "dtype": {"dtype": "int64"}}, []], "length"),
        (["Cast", {"dtype": {"dtype": "object"}}, [0]], "is not a value"),
    ],
)
def test_each_node_is_checked(small, node, message):
    description = description_of(small)
    description["functions"][0]["graph"]["nodes"].append([*node, "", ""])
    rewrite(small, description)
    with pytest.raises(tc.Error, match=rf"small\.tcast.*{message}"):
        tc.load(small)


def test_guards_do_not_rest_on_the_file(tmp_path):
    tc.compile(as_module(lambda x: x[5] * 2), (torch.ones(9),)).save(path := tmp_path / "m.tcast")
    description = description_of(path)
    description["functions"][0]["signature"]["guards"] = []
    rewrite(path, description)
    with pytest.raises(tc.InputError, match="has size 2"):
        tc.load(path)(torch.ones(2))


def test_a_file_cut_anywhere_is_refused(small):
    whole = small.read_bytes()
    for length in [*range(12), *random.Random(0).sample(range(len(whole)), 200), len(whole) - 1]:
        small.write_bytes(whole[:length])
        with pytest.raises(tc.FileError, match=r"small\.tcast"):
            tc.load(small)


def test_any_flipped_bit_is_refused_even_with_a_warm_cache(small):
    whole, chance = small.read_bytes(), random.Random(0)
    tc.load(small)
    for at in [*chance.sample(range(len(whole)), 300), *range(len(whole) - 40, len(whole))]:
        altered = bytearray(whole)
        altered[at] ^= 1 << chance.randrange(8)
        small.write_bytes(altered)
        with pytest.raises(tc.FileError, match=r"small\.tcast"):
            tc.load(small)


def places_in(part):
    if isinstance(part, dict | list):
        for key in part if isinstance(part, dict) else range(len(part)):
            yield part, key
            yield from places_in(part[key])


def test_an_edited_description_runs_or_is_refused(small):
    original, chance = description_of(small), random.Random(0)
    oddities = [None, True, -1, 0, 1, 2, 7, 2**40, 2**70, 0.5, "", "add", [], [0, 0], {}]
    for _ in range(250):
        description = copy.deepcopy(original)
        places = [*places_in(description)]
        (part, key), (other, other_key) = chance.sample(places, 2)
        if chance.random() < 0.1:
            del part[key]
        else:
            part[key] = chance.choice([*oddities, *[copy.deepcopy(other[other_key])] * 5])
        rewrite(small, description)
        with suppress(tc.Error):
            tc.load(small)(X)
