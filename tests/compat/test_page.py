import re
from functools import reduce
from pathlib import Path
from types import ModuleType

import pybuda
import pytest
import torch_atb
import ttnn
import vendor_names

from tilecast.compat.pybuda.config import PRECISIONS, REFUSED_FIELDS

PAGE = (Path(__file__).parents[2] / "docs" / "compat.md").read_text()


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def quoted(text):
    return set(re.findall(r"`([\w.]+)`", text))


def between(text, first, last):
    return text.split(first)[1].split(last)[0]


def test_the_examples_run():
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})


def test_the_names_of_pybuda_are_those_listed():
    listed = quoted(between(section("PyBuda"), "| names in `pybuda` |", "\n\n"))
    for name in listed:
        reduce(getattr, name.split("."), pybuda)
    public = {it for it in pybuda.__all__ if not isinstance(getattr(pybuda, it), ModuleType)}
    assert public <= listed


def test_the_ops_and_settings_of_pybuda_are_those_listed():
    text = section("PyBuda")
    ops = {name for name, it in vars(pybuda.op).items() if getattr(it, "__name__", "") == "op"}
    assert quoted(between(text, "`pybuda.op`:", "\n\n")) == ops
    assert quoted(between(text, "fields:", "\n\n")) == set(REFUSED_FIELDS)
    for precision, formats in PRECISIONS.items():
        assert quoted(between(text, f"| `{precision}` |", "\n")) == set(formats)


@pytest.mark.parametrize("page", vendor_names.PAGES, ids=lambda page: page.name)
def test_the_lists_of_names_are_those_of_the_code(page):
    text = page.read_text()
    assert text == vendor_names.up_to_date(text), "run `python tests/vendor_names.py`"


def test_the_examples_of_ttnn_run():
    page = (Path(__file__).parents[2] / "docs" / "ttnn.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})


def test_the_members_of_the_classes_are_those_listed():
    tensor = ttnn.zeros([1])
    module = pybuda.PyBudaModule("module")
    for title, instance in [
        ("pybuda.Tensor", pybuda.Tensor.create_from_torch(tensor.to_torch())),
        ("pybuda.PyBudaModule", module),
    ]:
        members = {name for name in dir(instance) if name[0] != "_"}
        assert quoted(between(PAGE, f"| `{title}` |", "\n")) == members


def test_the_names_of_torch_atb_are_those_listed():
    listed = quoted(section("torch_atb"))
    assert set(torch_atb.__all__) <= listed
    assert {it for it in listed if it.endswith("Param")} <= set(torch_atb.__all__)
