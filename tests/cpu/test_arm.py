"""Only for `make test-arm`, whose emulated processor has every extension."""

import os
import subprocess
import sys

import pytest

from tilecast.backends.cpu.targets import TARGETS

pytestmark = pytest.mark.skipif("QEMU_CPU" not in os.environ, reason="needs QEMU")


def test_no_target_for_arm_is_left_out():
    """The other tests take only the targets that seem to run here."""
    missed = [own.name for own in TARGETS if own.architecture == "aarch64" and not own.runs_here]
    assert not missed, "LLVM reports neither dotprod nor i8mm: see runtime/arm_features.py"


@pytest.mark.parametrize(
    ("processor", "features"),
    [("cortex-a72", []), ("neoverse-n1", ["dotprod"]), ("max", ["dotprod", "i8mm"])],
)
def test_the_features_of_a_processor(processor, features):
    script = "from tilecast.runtime.arm_features import *; print(*sorted(arm_features()))"
    command = ["qemu-aarch64", "-cpu", processor, sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True).split() == features
