"""From optimised IR to fused regions that the CPU's kernel generators take."""

from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.lowering.attention import PackedAttention, attention_rule
from tilecast.backends.cpu.lowering.dequantised import multiply_as_bytes
from tilecast.backends.cpu.lowering.experts import group_products, sort_by_matrix
from tilecast.backends.cpu.lowering.grids import Grids, look_up_in_panels
from tilecast.backends.cpu.lowering.packed_matmul import PackedMatMul
from tilecast.backends.cpu.lowering.products import product_rules
from tilecast.backends.cpu.lowering.quantisers import absorb_quantisers
from tilecast.backends.cpu.lowering.rounded import quantise_products
from tilecast.backends.cpu.lowering.sliding import slide_over_signal
from tilecast.backends.cpu.lowering.winograd import Transform, with_winograd
from tilecast.backends.cpu.targets import Target
from tilecast.inspection.compilation import stage
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Graph, Op, Value
from tilecast.passes.lowering.fusion import Access, fuse
from tilecast.passes.lowering.jumps import Lowered, flatten_control
from tilecast.passes.lowering.key_trimming import trim_unseen_keys
from tilecast.passes.lowering.paging import spell_out_paging
from tilecast.passes.lowering.recipes import extract_recipes
from tilecast.passes.lowering.writes import protect_tables
from tilecast.passes.pipeline import TIDY
from tilecast.passes.rewrite import rewrite, rule
from tilecast.runtime.options import Options


@stage("lower")
def lower(graph: Graph, target: Target, options: Options, grids: Grids | None = None) -> Lowered:
    """The graph as kernels, and the recipes of the weights that they read."""
    graph = multiply_as_bytes(graph, target)
    return _lower(with_winograd(graph) if options.winograd else graph, target, options, grids or {})


def _lower(graph: Graph, target: Target, options: Options, grids: Grids) -> Lowered:
    graph = trim_unseen_keys(graph)
    products = sort_by_matrix, *product_rules(target, options, grids)
    rules = *TIDY, *products, attention_rule(target, options), slide_over_signal, _loop_over_doubles
    graph = look_up_in_panels(rewrite(graph, rules, "pack_operands"), target, options, grids)
    graph = spell_out_paging(group_products(quantise_products(graph, target)))
    graph, recipes = extract_recipes(graph)
    steps = protect_tables(absorb_quantisers(fuse(graph, _access)))
    return flatten_control(steps, recipes, lambda it: _lower(it, target, options, grids))


@rule(ops.LinearRecurrence)
def _loop_over_doubles(value: Value, op: ops.LinearRecurrence, *operands: Value) -> Value | None:
    return None if value.dtype == F32 else op.decompose(*operands)


def _access(op: Op, position: int) -> Access:
    if isinstance(op, PackedMatMul | Transform) or (isinstance(op, Quantiser) and position):
        return Access.MEMORY
    if isinstance(op, PackedAttention):
        return {0: Access.ONCE, 3: Access.OFTEN, 4: Access.OFTEN}.get(position, Access.MEMORY)
    if isinstance(op, ops.LinearRecurrence) and position in (1, 2, 5):  # once for each strip
        return Access.OFTEN
    return Access.ONCE
