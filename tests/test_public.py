"""Holds the package to what docs/reference.md promises.

fixtures/names.txt, flags.txt and variables.txt list what has been released. They may gain names,
optional parameters, flags and variables: any other change breaks someone's program.
"""

import argparse
import inspect
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest
import torch

import tilecast as tc
from tilecast.cli.main import COMMANDS, command_named

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs" / "reference.md").read_text()
FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = (FIXTURES / "names.txt").read_text().splitlines()
NAMES = [re.match(r"[\w.]+", line)[0] for line in RELEASED]


def find(name):
    return reduce(getattr, name.split("."), tc)


def spelling(name):
    """With its parameters, less their annotations."""
    signature = inspect.signature(find(name))
    parameters = [it.replace(annotation=it.empty) for it in signature.parameters.values()]
    return f"{name}{inspect.Signature(parameters)}"


def flags_of(command):
    parser = argparse.ArgumentParser(add_help=False)
    command_named(command).add_arguments(parser)
    return set(parser._option_string_actions)


def test_released_names_keep_their_signatures():
    for name, line in zip(NAMES, RELEASED, strict=True):
        find(name)
        assert line == name or line == spelling(name)


@pytest.mark.parametrize("prefix", ["", "ops.", "nn.", "compat."])
def test_every_exported_name_is_pinned(prefix):
    module = find(prefix[:-1]) if prefix else tc
    assert {prefix + name for name in module.__all__} <= set(NAMES)


def test_every_pinned_name_is_in_the_reference():
    listed = set(re.findall(r"`(\w+)`", REFERENCE))
    members = {name.split(".")[-1] for name in NAMES if not name.startswith("ops.")}
    assert members - listed == set()


def test_what_calls_give_keeps_its_members():
    model, x = torch.nn.Tanh(), torch.ones(2, 3)
    program = tc.compile(model, (x,))
    profile, comparison = program.profile(x), tc.compare(x, x)
    measures = "passed pcc relative_error largest_difference"
    for made, members in [
        (tc.Graph().input("x", [3], "float32"), "shape dtype"),
        (tc.Mesh(2), "shape size local_devices"),
        (tc.Error("wrong"), "at problem fix"),
        (profile, "seconds steps save_trace"),
        (profile.steps[0], "kernel module seconds flops bytes"),
        (comparison, f"{measures} tensors"),
        (comparison.tensors[0], f"{measures} name problem largest_at nonfinite_at"),
        (comparison.tensors[0], "expected_shape actual_shape"),
        (tc.verify(program, model, (x,)), "passed outputs modules first_divergence note"),
    ]:
        assert [it for it in members.split() if not hasattr(made, it)] == []


def test_the_flags_are_those_released():
    lines = (line.split() for line in (FIXTURES / "flags.txt").read_text().splitlines())
    released = {command: set(flags) for command, *flags in lines}
    assert {command: flags_of(command) for command in COMMANDS} == released


def test_the_environment_variables_are_those_listed():
    source = "".join(path.read_text() for path in Path(tc.__file__).parent.rglob("*.py"))
    listed = re.findall(r"`(TILECAST_\w+)`", REFERENCE)
    assert set(re.findall(r'"(TILECAST_\w+)"', source)) == set(listed)
    assert set(listed) == set((FIXTURES / "variables.txt").read_text().split())


def test_importing_loads_no_extra_and_starts_nothing(tmp_path, monkeypatch):
    script = """
import sys, threading, tilecast
assert not {"jax", "torch", "transformers", "triton"} & {*sys.modules}
assert threading.active_count() == 1
"""
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "cache"))
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "script",
    [
        "assert (tc.tensor(x) + 1).numpy().sum() == 6",
        "g = tc.Graph(); g.output('y', g.input('x', [3], 'float32') * 2); tc.compile(g)(x=x)",
    ],
)
def test_a_name_works_when_it_is_the_first_one_used(script):
    preamble = "import numpy, tilecast as tc; x = numpy.ones(3, 'float32')\n"
    subprocess.run([sys.executable, "-c", preamble + script], check=True)
