"""`tilecast compat` against `python`. The command replaces `__main__`, so it runs in a process."""

import importlib
import os
import subprocess
import sys
import types

import pytest

import tilecast as tc
from tilecast import compat
from tilecast.cli.main import main

REPORT = """
import sys, neighbour
print(__name__, __file__, sys.argv, sys.path[0], sys.modules["__main__"].__dict__ is globals())
def fail():
    raise KeyError(neighbour.WORD)
fail()
"""
SUITE = """
import torch

def test_a_tensor_moves_with_no_import():
    assert torch.ones(1).npu() == 1

def test_that_fails():
    import torch_atb
    torch_atb.SortParam
"""


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def test_a_script_sees_and_says_what_it_would_under_python(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "neighbour.py").write_text("WORD = 'here'")
    (tmp_path / "work" / "script.py").write_text(REPORT, encoding="utf-8-sig", newline="\r\n")
    words = ["work/script.py", "-m", "x", "--device", "--", "-h"]
    expected = python(*words, cwd=tmp_path)
    assert expected[0] == 1 and "KeyError: 'here'" in expected[2]
    assert python("-m", "tilecast", "compat", "--skip-padding", *words, cwd=tmp_path) == expected


def test_pytest_runs_in_a_worker_and_gives_its_status(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    status, output, _ = python("-m", "tilecast", "compat", "-m", "pytest", "-n", "1", cwd=tmp_path)
    assert status == 1 and "1 failed, 1 passed" in output
    assert "torch_atb.SortParam is not supported" in output


def test_a_child_inherits_the_options_when_it_needs_them(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("WORD = 'own'")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *filter(None, sys.path)]))
    child = (
        "import sys, sitecustomize; assert 'tilecast' not in sys.modules; import acl, tilecast;"
        "print(sitecustomize.WORD, acl.init(), tilecast.compat.settings.options.skip_padding)"
    )
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    words = ["-m", "tilecast", "compat", "--skip-padding", "-c", parent]
    assert python(*words, cwd=tmp_path) == (0, "own 0 True\n", "")


def test_the_names_exist_only_after_install(tmp_path):
    code = "import sys, tilecast.compat; assert 'torch' not in sys.modules; import pybuda"
    assert "No module named 'pybuda'" in python("-c", code, cwd=tmp_path)[2]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["absent.py"], 2, "absent.py: No such file"),
        (["-m", "absent"], 1, "no module named absent"),
        ([], 1, "nothing to run"),
        (["--device", "npu", "absent.py"], 1, "device is 'npu'"),
    ],
)
def test_bad_commands(words, status, message, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(SystemExit) as caught:
        sys.exit(main(["compat", *words]))
    assert caught.value.code == status and message in capsys.readouterr().err


def test_both_names_are_one_module():
    for name in ("pybuda", "pybuda._C.backend_api", "torch_npu.npu", "acl.rt"):
        assert importlib.import_module(name) is importlib.import_module(f"tilecast.compat.{name}")


def test_what_is_absent_can_be_probed_for():
    import acl

    assert not hasattr(acl, "mdl")
    with pytest.raises(ImportError, match=r"acl\.mdl is not supported") as caught:
        import acl.mdl
    assert isinstance(caught.value, tc.Error)


@pytest.mark.parametrize("module", ["acl", "acl.rt", "pybuda", "pybuda.op", "torch_atb", "ttnn"])
def test_what_is_absent_is_refused_in_a_from_import(module):
    with pytest.raises(tc.UnsupportedError, match=f"{module}.absent is not supported") as caught:
        exec(f"from {module} import absent")
    assert isinstance(caught.value, ImportError)


def test_a_vendor_that_is_already_imported_is_not_hidden(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybuda", types.ModuleType("pybuda"))
    with pytest.raises(tc.OptionError, match="another pybuda is already imported"):
        compat.install()
