import re
from pathlib import Path

import pytest

import tilecast as tc

PAGES = [
    (Path(__file__).parents[2] / "docs" / it).read_text() for it in ("graphs.md", "tensors.md")
]


@pytest.mark.parametrize("page", PAGES, ids=["graphs", "tensors"])
def test_the_examples_run(page):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})


def test_every_op_is_listed():
    assert set(tc.ops.__all__) <= set(re.findall(r"`(\w+)[`(]", "".join(PAGES)))
