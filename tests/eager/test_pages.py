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


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def test_all_that_is_public_is_listed():
    x, graph = tc.tensor([[1.0]]), tc.Graph()
    owners = [tc.ops, tc.nn, x, graph, graph.input("x"), tc.trace(), tc.nn.Embedding(x)]
    tc.fuse(owners.append)(x)
    listed = set(re.findall(r"[`.](\w+)[`(]", "".join(PAGES)))
    assert set().union(*map(public, owners)) <= listed
    assert not public(tc.ops.add) and not public(tc.fuse(abs))
