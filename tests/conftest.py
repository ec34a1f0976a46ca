import gc
import os
import signal
import sys

import pytest

from tilecast.backends.cpu.targets import runnable_targets


def pytest_collection_finish():
    """Or every full collection would walk all that torch, transformers and JAX have imported."""
    gc.freeze()


def pytest_runtest_setup(item):
    if os.name != "posix" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Empty when a run starts. Its workers share it, so that each kernel compiles once."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILECAST_CACHE", str(folder / "tilecast-cache"))
        yield


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A shell starts background jobs with SIGINT ignored, and some tests wait for one."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):  # the kernels' tests also run where there is none
        torch.manual_seed(0)
        torch.set_num_threads(1)


@pytest.fixture(params=runnable_targets(), ids=lambda target: target.name)
def target(request):
    """Every target that this machine can run."""
    return request.param
