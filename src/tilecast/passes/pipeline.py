"""The passes that come before any back end's own."""

from tilecast.inspection.compilation import compiler_pass, current_dump, stage
from tilecast.ir.graph import Graph, decomposed
from tilecast.passes.padding.packing import remove_padding
from tilecast.passes.recognition import activations, attention, channels, heads, norms
from tilecast.passes.rewrite import rewrite, rules_in
from tilecast.passes.tidying import positions, simplify
from tilecast.passes.tidying.control import control_in, open_regions
from tilecast.passes.tidying.scales import fold_scales

TIDY = rules_in(simplify, positions)
RECOGNISE = rules_in(norms, activations, attention, heads, channels)


def optimise(graph: Graph, skipped_by: str | None = None) -> Graph:
    """`skipped_by` names the mask whose hidden positions are to get no work."""
    with stage("optimise"):
        if dump := current_dump():
            dump.write_graph("captured", graph, recipes={}, rules={})
        graph = _simplest(decompose(graph))
        return graph if skipped_by is None else remove_padding(graph, skipped_by)


@compiler_pass
def decompose(graph: Graph) -> Graph:
    return decomposed(graph)


def _simplest(graph: Graph) -> Graph:
    if control_in(graph):
        graph = open_regions(rewrite(graph, TIDY, "tidy"), _simplest)
    return fold_scales(rewrite(graph, TIDY + RECOGNISE, "tidy_and_recognise"))
