"""These tests run on a GPU where there is one, and in Triton's interpreter where there is not."""

from dataclasses import replace

import pytest
import torch
from cuda_support import ids, network

pytest.importorskip("triton")

import tilecast as tc
from tilecast.backends.cuda.jit import compile_variant
from tilecast.backends.cuda.opening import INTERPRET, open_device

ARCHITECTURES = 80, 90
LEAST_SHARED_MEMORY = 99 * 1024  # that a program may have, on any GPU since Ampere
_compiled = set()


def assert_compiles(variant):
    for architecture in ARCHITECTURES:
        kernel = compile_variant(variant, architecture)
        assert kernel.asm["cubin"] and kernel.metadata.shared <= LEAST_SHARED_MEMORY
        assert ".tf32" not in kernel.asm["ptx"]


@pytest.fixture(autouse=True)
def device(monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setenv(INTERPRET, "1")
    return open_device("cuda")


@pytest.fixture
def launched(device, monkeypatch):
    """The variants of the kernels that the test has run so far, in order."""
    variants, launchers = [], device.launchers
    monkeypatch.setattr(device, "launchers", lambda it: variants.extend(it) or launchers(it))
    return variants


@pytest.fixture
def gpu(device):
    if device.place.type != "cuda":
        pytest.skip("needs a GPU")
    return device


@pytest.fixture
def assert_kernels_compile(device, launched):
    """Compiles the latest variant of each kernel that was interpreted, once in a process."""

    def check(warps=None):
        if device.place.type == "cuda":
            return
        for variant in {it.source: it for it in launched}.values():
            # The tile of a product decides its instructions and its shared memory.
            key = variant if "tl.dot" in variant.source else (variant.source, variant.index)
            if key not in _compiled:
                tile = replace(variant.tile, warps=warps or variant.tile.warps)
                assert_compiles(replace(variant, tile=tile))
                _compiled.add(key)

    return check


@pytest.fixture
def recordings(device, monkeypatch):
    """The work that the test has had recorded so far."""
    recorded, record = [], device.record
    monkeypatch.setattr(device, "record", lambda work: recorded.append(work) or record(work))
    return recorded


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The network, and its file."""
    model, path = network(), tmp_path_factory.mktemp("cuda") / "network.tcast"
    tc.compile(model, (ids(2, 3),)).save(path)
    return model, path


@pytest.fixture
def model(saved):
    return saved[0]


@pytest.fixture
def program(saved):
    return tc.load(saved[1], device="cuda")
