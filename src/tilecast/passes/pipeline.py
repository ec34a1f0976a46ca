"""The passes that come before any back end's own."""

from tilecast.ir.graph import Graph
from tilecast.passes.padding.packing import remove_padding
from tilecast.passes.recognition import activations, attention, channels, heads, norms
from tilecast.passes.rewrite import rewrite
from tilecast.passes.tidying import positions, simplify
from tilecast.passes.tidying.control import control_in, open_regions
from tilecast.passes.tidying.scales import fold_scales

TIDY = (*simplify.RULES, *positions.RULES)
RECOGNISE = (*norms.RULES, *activations.RULES, *attention.RULES, *heads.RULES, *channels.RULES)


def optimise(graph: Graph, skipped_by: str | None = None) -> Graph:
    """`skipped_by` names the mask whose hidden positions are to get no work."""
    graph = _simplest(graph)
    return graph if skipped_by is None else remove_padding(graph, skipped_by)


def _simplest(graph: Graph) -> Graph:
    if control_in(graph):
        graph = open_regions(rewrite(graph, TIDY), _simplest)
    return fold_scales(rewrite(graph, TIDY + RECOGNISE))
