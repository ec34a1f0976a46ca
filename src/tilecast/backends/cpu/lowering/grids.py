"""Keeps the weights of a quantised checkpoint narrow, in products and in embedding tables."""

from collections.abc import Mapping, Sequence

from tilecast.backends.cpu.formats.levels import Levels
from tilecast.backends.cpu.formats.table import choose_format, format_holding
from tilecast.backends.cpu.lowering.rounded import RoundedLookup, RoundedMatMul
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Graph, Node, Value, rebuild
from tilecast.ir.ops.views import viewed, views_behind, with_axis
from tilecast.ir.sizes import any_index, exact_quotient, flatten, symbol
from tilecast.runtime.options import Options
from tilecast.runtime.weights.grid import Grid

Grids = Mapping[str, Grid]  # by the name of a source weight


def stored_format(
    target: Target, precision: str, a: Value, b: Value, grids: Grids
) -> Levels | None:
    """The format that keeps b's stored levels, if it has any and the precision leaves them be."""
    source = viewed(b).op
    if not isinstance(source, ops.Weight) or (grid := grids.get(source.label)) is None:
        return None
    if precision == "float32" or (precision == "4bit" and grid.bits > 6):
        return None
    format = format_holding(target, grid)
    fits = format and format.pays_for(a, b) and _has_whole_runs(b, format.grid.run)
    return format if fits else None


def _has_whole_runs(matrix: Value, run: int) -> bool:
    """Whether each run along its depth is one along the last axis of the weight that it shows."""
    within, runs = symbol("within", 0, run - 1), matrix.shape[-2] // run
    depth = (symbol("run", 0, runs - 1) * run if runs != 1 else 0) + within
    index = with_axis(any_index(matrix.shape), matrix.rank - 2, depth)
    *views, weight = views_behind(matrix)
    for view in views:
        assert isinstance(view.op, ops.View)
        index = view.op.locate(index, view.operands[0].shape)
    return exact_quotient(flatten(index, weight.shape) - within, run) is not None


def look_up_in_panels(graph: Graph, target: Target, options: Options, grids: Grids) -> Graph:
    """An embedding table with levels is read from panels: those of the logits, if they are tied."""
    heads = {
        viewed(node.operands[1]): node.op.format
        for node in graph.nodes
        if isinstance(node.op, RoundedMatMul) and isinstance(node.op.format, Levels)
    }

    def change(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not isinstance(node.op, ops.Gather) or len(operands) != 2 or operands[0].rank != 2:
            return None
        table = node.operands[0]
        table = table.operands[0] if isinstance(table.op, ops.Cast) else table  # a narrow table
        if not isinstance(table.op, ops.Weight) or table.dtype != F32:
            return None
        matrix, precision = ops.swap_axes(table, 0, 1), options.precision_of(node.origin.module)
        format = stored_format(target, precision, table, matrix, grids)
        if format is None and heads.get(table) == choose_format(target, precision, table, matrix):
            format = heads[table]
        if format is None:
            return None
        return [ops.cast(RoundedLookup(format)(matrix, operands[1]), node.result.dtype)]

    return rebuild(graph, change) if grids or heads else graph
