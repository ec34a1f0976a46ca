"""Edges alone decide what must come first, and a graph's key is its structure."""

import random
from dataclasses import replace

import numpy as np
import pytest
from graph_support import ROWS, assert_matches_interpreter, build
from op_cases import CASES

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, F32, I32
from tilecast.ir.graph import Graph, Node, Origin, originating_from
from tilecast.ir.sizes import symbol
from tilecast.ir.structure import structure_of


def test_effects_happen_in_their_own_order_though_nothing_reads_them():
    x = ops.Input("x", I32, (3,))()
    older, younger = ops.CheckDivisor()(x), ops.CheckDivisor()(x + 1)
    nodes = Graph((x,), (), (younger, older)).nodes
    assert nodes.index(younger.node) < nodes.index(older.node)


def test_a_size_is_found_before_any_node_mentions_it():
    count, x = symbol("count", 1, 5), ops.Input("x", BOOL, (5,))()
    counted = ops.arange(count)
    positions = ops.TruePositions(count)(x)
    assert Graph((x,), (counted,), (positions,)).nodes == (x.node, positions.node, counted.node)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", ["while", "case", "put_whole"])
def test_results_do_not_depend_on_the_order_of_building(case, seed, monkeypatch):
    chance, build_node = random.Random(seed), Node.__init__

    def born_at_random(node, op, operands, *rest):
        build_node(node, op, operands, *rest)
        node.birth = max((it.node.birth for it in operands), default=0) + chance.random()

    monkeypatch.setattr(Node, "__init__", born_at_random)
    assert_matches_interpreter(CASES[case], sizes=[(3, 5), (7, 17)])


def test_a_key_ignores_places_and_the_order_of_building():
    def other_way_round(x):
        with originating_from(Origin("layer")):
            right = ops.exp(x)
        return ops.tanh(x) + right

    graphs = build(lambda x: ops.tanh(x) + ops.exp(x), (ROWS,)), build(other_way_round, (ROWS,))
    assert len({*map(structure_of, graphs)}) == 1


def test_a_key_sees_all_that_code_may_rely_on():
    class LayerNorm(ops.LayerNorm):
        pass

    other_nan = np.array(0x7FC00001, np.uint32).view(F32)
    graphs = [
        build(ops.LayerNorm(0.5), (ROWS, 4)),
        build(LayerNorm(0.5), (ROWS, 4)),
        build(ops.LayerNorm(0.5), (symbol("rows", 2), 4)),
        build(ops.LayerNorm(0.5), (symbol("rows", 1, symbol("most", 1, 8)), 4)),
        build(ops.LayerNorm(0.5), (symbol("rows", 1, symbol("most", 1, 9)), 4)),
        *(build(lambda x, it=it: x + ops.constant(it, F32), (4,)) for it in (np.nan, other_nan)),
        *(build(lambda x, it=it: x + it, (4,)) for it in (0.0, -0.0)),
        build(lambda x, y: x - y, (4,), (4,)),
        build(lambda x, y: y - x, (4,), (4,)),
    ]
    graphs.append(replace(graphs[0], effects=graphs[0].outputs))
    assert len({*map(structure_of, graphs)}) == len(graphs)
