"""Puts nodes in an order that respects their edges."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def topological(preferred: Sequence[T], needs: Callable[[T], Iterable[T]]) -> tuple[T, ...]:
    """Each item after all that it needs, and otherwise in the preferred order."""
    rank = {item: at for at, item in enumerate(preferred)}
    waiting = [0] * len(preferred)
    followers: list[list[int]] = [[] for _ in preferred]
    for at, item in enumerate(preferred):
        for needed in needs(item):
            followers[rank[needed]].append(at)
            waiting[at] += 1
    ready = [at for at, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for follower in followers[order[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    assert len(order) == len(preferred), "the edges form a cycle"
    return tuple(preferred[at] for at in order)
