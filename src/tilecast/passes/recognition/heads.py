"""Lets attention read keys and values as they are, where a model repeats them for each head."""

from itertools import pairwise, permutations

from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.ops.views import views_behind
from tilecast.ir.sizes import any_index, exact_quotient
from tilecast.passes.rewrite import rule


@rule(ops.Attention)
def share_heads(value: Value, op: ops.Attention, query: Value, *operands: Value) -> Value | None:
    key, values, *masks = operands
    plain = _unrepeated(key), _unrepeated(values)
    if plain == (key, values) or plain[0].shape[2] != plain[1].shape[2]:
        return None
    return op(query, *plain, *masks)


def _unrepeated(x: Value) -> Value:
    """What `x` is a view of, if that has fewer heads or is a KV cache, and otherwise `x`."""
    views = views_behind(x)
    if not any(isinstance(it.op, ops.Broadcast | ops.PagedAppend) for it in views):
        return x

    index = any_index(x.shape)
    best, inner = x, index
    for view, source in pairwise(views):
        assert isinstance(view.op, ops.View)
        inner = view.op.locate(inner, source.shape)
        for order in permutations(range(4)) if source.rank == 4 else ():
            shape, found = (tuple(it[axis] for axis in order) for it in (source.shape, inner))
            sharers = exact_quotient(x.shape[2], shape[2])
            if sharers is None or shape != ops.with_axis(x.shape, 2, shape[2]):
                continue
            is_cache = isinstance(source.op, ops.PagedAppend) and order == (0, 1, 2, 3)
            is_gain = sharers != 1 or is_cache
            if is_gain and found == ops.with_axis(index, 2, index[2] // sharers):
                best = ops.transpose(source, order)
                break
    return best
