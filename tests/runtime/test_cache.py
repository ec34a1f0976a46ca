"""The cache of kernels and converted weights."""

import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from graph_support import build

import tilecast as tc
from tilecast.backends.cpu import jit, kernel_cache
from tilecast.backends.cpu.kernels import library
from tilecast.backends.cpu.kernels.microkernel_check import checked_routine
from tilecast.backends.cpu.targets import chosen_target
from tilecast.ir.sizes import symbol
from tilecast.runtime import cache as caching
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.weights import recipes

X = torch.linspace(-1, 1, 192).reshape(3, 64)  # wide enough for 16 bits to have a format of its own


def save_linear(path):
    module = torch.nn.Linear(64, 70)
    tc.compile(module, (X,)).save(path)
    return module(X)


@pytest.fixture
def forget_kernels(monkeypatch):
    """As a new process would."""

    def forget():
        for module, table in (library, "_compiled"), (kernel_cache, "_loaded"), (jit, "_addresses"):
            monkeypatch.setattr(module, table, {})
        checked_routine.cache_clear()

    return forget


def test_a_warm_load_maps_its_weights_and_writes_no_kernel(
    cache, tmp_path, forget_kernels, monkeypatch
):
    forget_kernels()
    expected = save_linear(tmp_path / "m.tcast")
    tc.load(tmp_path / "m.tcast")
    forget_kernels()
    monkeypatch.setattr(library, "generate", lambda *_: pytest.fail("a kernel was written"))
    monkeypatch.setattr(recipes, "follow_all", lambda *_: pytest.fail("weights were converted"))
    program = tc.load(tmp_path / "m.tcast")
    assert tc.compare(expected, program(X))
    assert any(str(cache / "weights") in it.path for it in psutil.Process().memory_maps())


def test_models_and_formats_of_one_shape_get_their_own_weights(
    cache, tmp_path, target, monkeypatch
):
    expected = {name: save_linear(tmp_path / name) for name in "ab"}
    for tile in [target.name, "portable"] * 2:
        monkeypatch.setenv("TILECAST_TILE", tile)
        for name in expected:
            assert tc.compare(expected[name], tc.load(tmp_path / name)(X))
            coarse = tc.load(tmp_path / name, precision="16bit")(X)
            assert tc.compare(expected[name], coarse, tolerance=1e-2)


def test_edited_source_is_not_served_old_entries(cache, monkeypatch):
    CacheEntry.of("kernels", "key").write(b"old")
    monkeypatch.setattr(caching, "_fingerprint", lambda: ("edited",))
    assert CacheEntry.of("kernels", "key").read() is None


@pytest.mark.parametrize(
    "damage",
    [lambda it: b"", lambda it: it[:-1], lambda it: bytes([it[0] ^ 1]) + it[1:]],
    ids=["emptied", "cut", "flipped"],
)
def test_damage_heals(cache, tmp_path, forget_kernels, damage):
    forget_kernels()
    expected = save_linear(tmp_path / "m.tcast")
    tc.load(tmp_path / "m.tcast")
    whole = {path: path.read_bytes() for path in cache.glob("*/*")}
    for path, data in whole.items():
        path.write_bytes(damage(data))
    forget_kernels()
    assert tc.compare(expected, tc.load(tmp_path / "m.tcast")(X))
    healed = {path.parent.name for path in whole if CacheEntry(path).read() is not None}
    assert healed == {"checks", "graphs", "kernels", "weights"}


def test_kernels_are_told_apart_by_the_bounds_of_their_bounds(cache):
    for longest in (None, 160):
        count = symbol("count", 1, symbol("length", 1, longest))
        body = build(lambda x: x * 2, (count,))
        assert set(kernel_cache.cached_kernel(body, chosen_target()).sizes) == count.symbols


def test_any_one_entry_may_be_evicted(cache, tmp_path, forget_kernels):
    forget_kernels()
    expected = save_linear(tmp_path / "m.tcast")
    tc.load(tmp_path / "m.tcast")
    for path in [*cache.glob("*/*")]:
        path.unlink()
        forget_kernels()
        assert tc.compare(expected, tc.load(tmp_path / "m.tcast")(X))


def test_compiling_again_runs_no_llvm(cache, tmp_path, forget_kernels, monkeypatch):
    for _ in range(2):
        forget_kernels()
        save_linear(tmp_path / "m.tcast")
        monkeypatch.setattr(jit, "emit_object", lambda code: pytest.fail("LLVM ran"))


def test_an_entry_under_another_name_is_not_believed(cache):
    first, second = CacheEntry.of("weights", 1), CacheEntry.of("weights", 2)
    first.write(b"one")
    first.path.rename(second.path)
    assert second.read() is None


def test_the_least_recently_used_go_first(cache, monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE_GB", "35e-6")
    entries = [CacheEntry.of("weights", number) for number in range(5)]
    for age, entry in enumerate(entries[:3]):
        entry.write(bytes(10_000))
        os.utime(entry.path, (age, age))
    entries[0].read()
    entries[3].write(bytes(10_000))
    entries[4].write(bytes(40_000))
    assert [it.path.exists() for it in entries] == [True, False, True, True, False]


@pytest.mark.parametrize("size", ["much", "-1", "nan"])
def test_a_bad_limit_is_named(cache, monkeypatch, size):
    monkeypatch.setenv("TILECAST_CACHE_GB", size)
    with pytest.raises(tc.OptionError, match="TILECAST_CACHE_GB"):
        CacheEntry.of("kernels").write(b"")


def test_a_cache_that_cannot_be_written_is_harmless(cache, tmp_path, forget_kernels):
    cache.touch()
    forget_kernels()
    expected = save_linear(tmp_path / "m.tcast")
    assert tc.compare(expected, tc.load(tmp_path / "m.tcast")(X))


def run_loaders(tmp_path, *preambles):
    """Each loads, updates and calls in a process of its own. Gives their exit codes."""
    script = """
import os, signal, sys, numpy as np, tilecast as tc
{}
program, stored = tc.load(sys.argv[1]), np.load(sys.argv[2])
program.update_weights({{"bias": program._module.weights.sources["bias"] + 1}})
assert tc.compare(stored["y"] + 1, program(stored["x"]))
"""
    files = tmp_path / "m.tcast", tmp_path / "io.npz"
    if not files[0].exists():
        np.savez(files[1], x=X, y=save_linear(files[0]).detach())
    commands = ([sys.executable, "-B", "-c", script.format(it), *files] for it in preambles)
    return [process.wait() for process in [*map(subprocess.Popen, commands)]]


@pytest.mark.posix
def test_a_full_disk_is_harmless(cache, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    assert run_loaders(tmp_path, limit) == [0]
    assert not [*cache.glob("*/.*")]


@pytest.mark.posix
def test_processes_may_race_after_one_was_killed_while_writing(cache, tmp_path):
    kill = "from tilecast.runtime.cache import CacheEntry; "
    kill += "CacheEntry._checksum = lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    assert run_loaders(tmp_path, kill) == [-9]
    assert run_loaders(tmp_path, "", "") == [0, 0]
