"""Decides what one recording covers: which steps, and which sizes."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tilecast.backends.cuda.ops import LibraryOp
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Node
from tilecast.ir.ops.checks import checks_in
from tilecast.ir.ops.host import runs_on_host
from tilecast.ir.ops.jump import jump_of
from tilecast.ir.sizes import Size, Symbol, as_symbol, symbols_in, terms_of
from tilecast.ir.storage import body_of, written_operand
from tilecast.runtime.memory import aligned

_BUCKETS_PER_DOUBLING = 16  # so that at most one row in 16 is spare
_LEAST_COUNT, _LEAST_GROWING = 16, 256


@dataclass(frozen=True)
class LaunchGroup:
    """Steps that are queued together, with nothing for the host to do between them."""

    steps: range
    is_on_host: bool
    is_reported: bool  # the host reads the report that they leave
    is_awaited: bool  # and does so before it queues any more


def launch_groups(steps: Sequence[Node]) -> Iterator[LaunchGroup]:
    """Only the last of a run of checks is waited for, so the next call can start meanwhile."""
    bodies = [body_of(step) for step in steps]
    jumps = {at: it for at, body in enumerate(bodies) if (it := jump_of(body))}
    hosted = {at for at, body in enumerate(bodies) if runs_on_host(body)} | jumps.keys()
    starts = hosted | {at + distance for at, it in jumps.items() for distance in it.distances}
    counting = {at for at, body in enumerate(bodies) if count_of(body)}
    checking = [at for at, body in enumerate(bodies) if checks_in(body)]
    # What a failed call must not go on to: a write, another rank, or the next turn of a loop.
    lasting = hosted | {at for at, step in enumerate(steps) if written_operand(step) is not None}
    reported = counting.union(checking if jumps else _last_before(checking, {*lasting, len(steps)}))
    start = 0
    for at in range(len(steps)):
        if at in reported or at in hosted or at + 1 in starts or at + 1 == len(steps):
            is_awaited = at in counting or at < max(lasting, default=0)
            yield LaunchGroup(range(start, at + 1), at in hosted, at in reported, is_awaited)
            start = at + 1


def count_of(body: Graph) -> Symbol | None:
    """The size that a step finds in the data."""
    op = body.outputs[0].op
    return as_symbol(op.count) if isinstance(op, ops.TruePositions) else None


def is_library_call(body: Graph) -> bool:
    return isinstance(body.outputs[0].op, LibraryOp)


def growing_sizes(source: Graph, steps: Sequence[Node]) -> frozenset[Symbol]:
    """The sizes that grow with each token, where a plan for a larger value serves as well.

    Kernels read those from memory. A library is told its sizes when the call is recorded.
    """
    growing = symbols_in(
        *(it.op.length for it in source.nodes if isinstance(it.op, ops.PagedAppend))
    )
    if not growing:
        return growing
    bodies = [body_of(step) for step in steps]
    growing = growing.difference(
        *(body.symbols for body in bodies if is_library_call(body) or count_of(body))
    )
    values = (it for graph in (source, *bodies) for node in graph.nodes for it in node.results)
    sizes = {size for value in values for size in value.shape}
    return frozenset(it for it in growing if _never_shrink(sizes, it))


def bucket_of_count(count: int, bound: int) -> int:
    step = max((1 << count.bit_length()) // (2 * _BUCKETS_PER_DOUBLING), _LEAST_COUNT)
    return min(aligned(max(count, 1), step), bound)


def bucket_of_growing(size: int) -> int:
    return max(1 << size.bit_length(), _LEAST_GROWING)


def _last_before(places: Sequence[int], limits: Iterable[int]) -> set[int]:
    """For each limit, the last of the sorted places that is below it."""
    return {places[count - 1] for limit in limits if (count := bisect_left(places, limit))}


def _never_shrink(sizes: Iterable[Size], growing: Symbol) -> bool:
    for atoms, factor in (term for size in sizes for term in terms_of(size)):
        for atom in atoms:
            if isinstance(atom, Symbol):
                if atom == growing and factor < 0:
                    return False
            elif growing in symbols_in(atom.left, atom.right):
                divides = atom.function == "floordiv" and growing in symbols_in(atom.right)
                if factor < 0 or divides or not _never_shrink((atom.left, atom.right), growing):
                    return False
    return True
