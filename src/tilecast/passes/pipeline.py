"""The passes that come before any back end's own."""

from tilecast.ir.graph import Graph
from tilecast.options import Options
from tilecast.passes import activations, attention, channels, heads, norms, positions, simplify
from tilecast.passes.control import control_in, open_regions
from tilecast.passes.padding.packing import remove_padding
from tilecast.passes.rewrite import rewrite
from tilecast.passes.scales import fold_scales

TIDY = (*simplify.RULES, *positions.RULES)
RECOGNISE = (*norms.RULES, *activations.RULES, *attention.RULES, *heads.RULES, *channels.RULES)


def optimise(graph: Graph, options: Options) -> Graph:
    graph = _simplest(graph)
    return remove_padding(graph, options.mask) if options.skip_padding else graph


def _simplest(graph: Graph) -> Graph:
    if control_in(graph):
        graph = open_regions(rewrite(graph, TIDY), _simplest)
    return fold_scales(rewrite(graph, TIDY + RECOGNISE))
