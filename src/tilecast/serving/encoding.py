"""Batches the texts of an encoder's requests by a budget of tokens, sharing time fairly.

It is self-clocked fair queueing. A text is due once its request has had that many more tokens'
worth of time, and the clock stands at the last text taken. So a query overtakes a large request,
and no stream of queries holds that one up for good.

A query does not even wait for the batch that is running. It has a batcher of its own, whose short
calls cut in at the thread pool.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from typing import Any, TypeAlias

from tilecast.ir.dtypes import Array
from tilecast.pipelines.tokenizer import Encoding
from tilecast.serving.batcher import Batcher
from tilecast.serving.request import Request

# Takes texts and their prompt, and gives a row for each.
Encode: TypeAlias = Callable[[list[Encoding], str], Sequence[Array]]

_QUERIES_IN_A_BATCH = 4  # a request that is so much smaller than a batch is a query
_LONGEST_COMPANY = 8  # times the tokens of a batch's first request, which must wait for them all


@dataclass(eq=False)
class Texts:
    request: Request[Any]
    encodings: Sequence[Encoding]
    answer: Callable[[list[Array]], Any]
    prompt: str = ""  # only texts with the same one share a batch
    rows: list[Array] = field(default_factory=list)
    taken: int = 0
    due: int = 0  # of the next text

    def __lt__(self, other: "Texts") -> bool:
        return self.due < other.due


class EncoderLanes:
    """One batcher for queries, and one for all other requests."""

    def __init__(self, encode: Encode, batch_tokens: int) -> None:
        self._queries, self._others = (EncoderBatcher(encode, batch_tokens) for _ in range(2))
        self._longest_query = batch_tokens // _QUERIES_IN_A_BATCH

    @property
    def tokens(self) -> Counter[str]:
        return Counter(prompt=self._queries.tokens["prompt"] + self._others.tokens["prompt"])

    def add(self, work: Texts) -> None:
        is_query = work.request.tokens <= self._longest_query
        (self._queries if is_query else self._others).add(work)

    def close(self) -> None:
        self._queries.close()
        self._others.close()


class EncoderBatcher(Batcher[Texts]):
    def __init__(self, encode: Encode, batch_tokens: int) -> None:
        self._encode, self._batch_tokens = encode, batch_tokens
        self._clock = 0
        super().__init__()

    def _begin(self, work: Texts) -> None:
        work.due = self._clock + len(work.encodings[0])

    def _step(self) -> None:
        self._live = [work for work in self._live if not work.request.done()]
        if not (batch := self._next_batch()):
            return
        try:
            self._run(batch)
        except Exception:  # find out whose fault it was
            for work, encodings in batch.items():
                with work.request.taking_errors():
                    self._run({work: encodings})

    def _next_batch(self) -> dict[Texts, list[Encoding]]:
        heapify(queue := [*self._live])
        batch: dict[Texts, list[Encoding]] = {}
        room = self._batch_tokens
        while queue:
            work = heappop(queue)
            first, encoding = next(iter(batch), work), work.encodings[work.taken]
            fits = len(encoding) <= min(room, _LONGEST_COMPANY * first.request.tokens)
            if batch and not (fits and work.prompt == first.prompt):
                break
            batch.setdefault(work, []).append(encoding)
            room, self._clock, work.taken = room - len(encoding), work.due, work.taken + 1
            if work.taken < len(work.encodings):
                work.due += len(work.encodings[work.taken])
                heappush(queue, work)
        return batch

    def _run(self, batch: dict[Texts, list[Encoding]]) -> None:
        encodings = [encoding for own in batch.values() for encoding in own]
        rows = iter(self._encode(encodings, next(iter(batch)).prompt))
        self.tokens["prompt"] += sum(map(len, encodings))
        for work, own in batch.items():
            work.rows += (next(rows).copy() for _ in own)  # a view would keep the whole batch
            if len(work.rows) == len(work.encodings):
                with work.request.taking_errors():
                    work.request.finish(work.answer(work.rows))
