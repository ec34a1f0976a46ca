"""The passes that come before any back end's own."""

from tilecast.ir.graph import Graph
from tilecast.options import Options
from tilecast.passes import attention, norms, positions, simplify
from tilecast.passes.rewrite import rewrite

TIDY = (*simplify.RULES, *positions.RULES)
RECOGNISE = (*norms.RULES, *attention.RULES)


def optimise(graph: Graph, options: Options) -> Graph:
    return rewrite(graph, TIDY + RECOGNISE)
