import re
from functools import reduce
from pathlib import Path
from types import ModuleType

import pybuda
import torch_atb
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


def test_the_settings_of_pybuda_are_those_listed():
    text = section("PyBuda")
    assert quoted(between(text, "fields:", "\n\n")) == set(REFUSED_FIELDS)
    for precision, formats in PRECISIONS.items():
        assert quoted(between(text, f"| `{precision}` |", "\n")) == set(formats)


def test_the_lists_of_names_are_those_of_the_code():
    text = "".join(page.read_text(encoding="utf-8") for page in vendor_names.PAGES)
    assert {name for _, name, _ in vendor_names.BLOCK.findall(text)} == set(vendor_names.LISTS)
    assert text == vendor_names.up_to_date(text), "run `python tests/vendor_names.py`"


def test_the_examples_of_ttnn_run():
    page = (Path(__file__).parents[2] / "docs" / "ttnn.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})


def test_the_names_of_torch_atb_are_those_listed():
    listed = quoted(section("torch_atb"))
    assert set(torch_atb.__all__) <= listed
    assert {it for it in listed if it.endswith("Param")} <= set(torch_atb.__all__)
