"""Torch's private parts are imported in one place, which names the release that lacks one."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

import tilecast as tc
from tilecast.frontends.pytorch import internals

PRIVATE_IMPORT = re.compile(r"^ *(from|import) torch\b.*([ .]_[^_]|fx.*experimental)", re.MULTILINE)


def test_no_other_file_imports_them():
    sources = Path(tc.__file__).parent.rglob("*.py")
    importers = {
        path.name
        for path in sources
        if PRIVATE_IMPORT.search(re.sub("#.*", "", path.read_text(encoding="utf-8")))
    }
    assert importers == {"internals.py"}


@pytest.mark.parametrize(
    ("remove", "part"),
    [
        (lambda patch: patch.setitem(sys.modules, "torch._decomp", None), "torch._decomp"),
        (lambda patch: patch.delattr(torch._C, "_SchemaInfo"), "_SchemaInfo"),
    ],
)
def test_a_missing_part_is_named_with_the_release(monkeypatch, remove, part):
    remove(monkeypatch)
    with pytest.raises(tc.ResourceError, match=f"torch {re.escape(torch.__version__)} .*{part}"):
        runpy.run_path(internals.__file__)
