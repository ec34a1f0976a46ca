"""Finds attention sinks: one more score in each row, which takes weight but has no value."""

from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.ops.views import unbroadcast

# The sink is taken from every score. A lower one, which turns it off, would erase their digits.
_LOWEST_SINK = -512


def without_sink(weights: Value) -> tuple[Value, Value] | None:
    """(scores, sink), if the weights are a softmax of both less the sink's own column."""
    last = weights.rank - 1
    if weights.op != ops.Slice(last, 0, weights.shape[last], 1):
        return None
    if not isinstance((softmax := weights.operands[0]).op, ops.Softmax):
        return None
    joined = _unshifted(softmax.operands[0])
    if joined.op != ops.Concat(last) or len(joined.operands) != 2:
        return None
    scores, sink = joined.operands
    if scores.shape != weights.shape or sink.shape[last] != 1:
        return None
    return scores, unbroadcast(sink).maximum(_LOWEST_SINK)


def _unshifted(x: Value) -> Value:
    """Softmax is the same whether or not each row's maximum was taken off first."""
    if x.op.name != "subtract":
        return x
    scores, peak = x.operands
    is_peak = peak.op == ops.Reduce("maximum", (x.rank - 1,)) and peak.operands[0] is scores
    return scores if is_peak else x
