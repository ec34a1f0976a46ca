"""The one walk over nested arguments and results."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support import as_module

import tilecast as tc
from tilecast.runtime.trees import flatten, items_or_fields_of, map_leaves

Pair = namedtuple("Pair", "left right")
X = np.ones(2, np.float32)


@dataclass
class Box:
    content: object


def test_leaves_come_in_order_with_their_paths():
    tree = {"b": [1, (), Pair(2, None)], 0: Box([3])}
    plain = [(("b", 0), 1), (("b", 2, 0), 2), (("b", 2, 1), None)]
    assert [*flatten(tree).items()] == [*plain, ((0,), Box([3]))]
    assert [*flatten(tree, items_or_fields_of).items()] == [*plain, ((0, "content", 0), 3)]
    assert flatten(Box, items_or_fields_of) == {(): Box}


def test_a_mapped_tree_keeps_the_types_of_its_sequences():
    mapped = map_leaves(str, OrderedDict(a=[1, (2,), Pair(3, [])]))
    assert repr(mapped) == "{'a': ['1', ('2',), Pair(left='3', right=[])]}"


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda tree: tc.compile(torch.nn.Identity(), (tree,)), "input 'input'"),
        (lambda tree: tc.compile(as_module(abs), (X,))(tree), "input 'inputs'"),
        (lambda tree: tc.compare(tree, X), "a result"),
        (lambda tree: tc.ops.reshape(tc.tensor(X), tree), "an argument"),
    ],
)
def test_a_tree_that_contains_itself_is_refused(use, name):
    tree = []
    tree.append(tree)
    with pytest.raises(tc.InputError, match=f"{name} is nested over 32 deep"):
        use(tree)
