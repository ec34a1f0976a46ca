"""Continuous batching: each turn reads a chunk of one prompt, and decodes for all the others.

It has no thread of its own. Whichever caller is waiting takes the next turn, for everyone.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tilecast.ir.dtypes import I64
from tilecast.pipelines.generation.decoder import Decoder
from tilecast.pipelines.generation.job import Job
from tilecast.pipelines.generation.prefixes import Prefix, Prefixes
from tilecast.runtime.concurrency import PerProcess
from tilecast.runtime.kv_cache.sequences import CachedSequence, KVCache

MOST_RUNNING = 32
_CHUNK, _CHUNK_WHILE_OTHERS_WAIT = 512, 128  # tokens of a prompt in one turn
_CHUNK_OF_LOGITS = 64  # where each token gets a row as long as the vocabulary
_HEADROOM = 64  # tokens that a job is taken to add, when deciding whether it may start


class Scheduler(PerProcess):
    """The KV cache holds `capacity` tokens, or those of one job if that is more.

    When it is full, kept prefixes go first. Then the youngest job gives up its part, and computes
    it again once there is room.
    """

    def __init__(self, decoder: Decoder, capacity: int) -> None:
        self._decoder, self.capacity = decoder, capacity
        self.preemptions = 0
        super().__init__()

    def reset(self) -> None:
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []  # the oldest first
        self._preempted: list[Job] = []
        self._cache, self._prefixes = KVCache(), Prefixes()
        self._turns, self._is_busy = threading.Condition(), False
        self._urgent: set[object] = set()  # callers that go before all others
        self._reads = 0

    def add(self, job: Job) -> None:
        self.waiting.append(job)

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self.running or self._preempted)

    def run_until(self, is_ready: Callable[[], object]) -> None:
        while not is_ready():
            self.take_turn(unless=is_ready)

    def take_turn(self, unless: Callable[[], object] = lambda: False) -> None:
        with self._turn(unless) as is_ours:
            if is_ours:
                self._step(may_admit=True)

    def between_jobs(self, work: Callable[[], None]) -> None:
        """Finish the jobs that have begun, forget all that is cached, and then do `work`."""
        with self._turn(unless=lambda: False, is_urgent=True):
            while self.running or self._preempted:
                self._step(may_admit=False)
                with self._turns:
                    self._turns.notify_all()
            self._prefixes.trim(0)
            work()

    @contextmanager
    def _turn(self, unless: Callable[[], object], is_urgent: bool = False) -> Iterator[bool]:
        """Whoever ends a turn tends to win the next too, so an urgent caller bars the others."""
        is_ours, caller = False, object()

        def is_free() -> bool:
            return not self._is_busy and (is_urgent or not self._urgent)

        try:
            with self._turns:
                if is_urgent:
                    self._urgent.add(caller)
                self._turns.wait_for(lambda: unless() or is_free())
                if is_free() and not unless():
                    is_ours = self._is_busy = True
            yield is_ours
        finally:
            if is_ours or is_urgent:
                with self._turns:
                    self._is_busy &= not is_ours
                    self._urgent.discard(caller)
                    self._turns.notify_all()

    def _step(self, may_admit: bool) -> None:
        self._retire()
        self._admit(may_admit)
        self._make_room()
        for job in self.running:  # now, so that one with little left to read counts as short
            if job.sequence is None and not job.encode:
                self._start(job)
        decoding = [job for job in self.running if _length(job) and len(_unread(job)) == 1]
        reading = [job for job in self.running if job not in decoding]
        if reading:
            job = self._next_to_read(reading)
            with self._blaming([job]):
                self._read(job, _CHUNK_WHILE_OTHERS_WAIT if len(self.running) > 1 else _CHUNK)
                self._share(job, reading)
        for batch in self._batches(decoding):
            with self._blaming(batch):
                self._decode(batch)
        self._retire()

    def _next_to_read(self, jobs: Sequence[Job]) -> Job:
        """The shortest and the oldest by turns: neither long prompts nor short ones starve."""
        self._reads += 1
        return min(jobs, key=lambda job: len(_unread(job))) if self._reads % 2 else jobs[0]

    def _admit(self, may_admit: bool) -> None:
        def fits(job: Job) -> bool:
            needed = sum(len(it.tokens) + _HEADROOM for it in (*self.running, job))
            has_room = needed <= self.capacity and len(self.running) < MOST_RUNNING
            return has_room or not self.running

        self._preempted = [job for job in self._preempted if not job.is_done]
        for job in [job for job in self.waiting.copy() if job.is_done]:  # others may be adding
            self.waiting.remove(job)
        while self._preempted and fits(self._preempted[-1]):
            self.running.append(self._preempted.pop())
        while may_admit and not self._preempted and self.waiting and fits(self.waiting[0]):
            self.running.append(self.waiting.popleft())

    def _make_room(self) -> None:
        while (needed := sum(len(it.tokens) for it in self.running)) > self.capacity:
            if len(self.running) == 1:
                break
            self._preempted.append(job := self.running.pop())
            self.preemptions += 1
            _forget(job)
        self._prefixes.trim(self.capacity - needed)

    def _retire(self) -> None:
        for job in [it for it in self.running if it.is_done]:
            self.running.remove(job)
            if job.sequence and job.sequence.length and not job.encode and not job.error:
                self._prefixes.keep(Prefix.of(job.keys, job.sequence))
                job.sequence = None
            _forget(job)

    def _start(self, job: Job) -> None:
        _forget(job)
        if job.encode:  # its keys depend on more than its tokens
            job.encoded = job.encode()
            job.sequence = self._cache.sequence()
            return
        if len(job.tokens) == job.prompted:
            job.cached_tokens = 0
        running = (Prefix.of(it.keys, it.sequence) for it in self.running if it.sequence)
        _skip_to(
            job, self._prefixes.start_for(job.reusable_keys, running) or self._cache.sequence()
        )

    def _read(self, job: Job, chunk: int) -> None:
        if job.sequence is None:  # its encoder runs only now, in a turn of its own
            self._start(job)
        assert job.sequence is not None
        if job.is_scoring:
            self._score(job, job.sequence)
            return
        logits = self._decoder.read(job.sequence, job.tokens, chunk, job.encoded, job.tiles)
        if not _unread(job):
            job.advance(logits)

    def _score(self, job: Job, sequence: CachedSequence) -> None:
        start, tokens = sequence.length, _unread(job)[:-1][:_CHUNK_OF_LOGITS]
        job.score(start, self._decoder.logits([sequence], [tokens], len(tokens))[0])

    def _share(self, reader: Job, jobs: Sequence[Job]) -> None:
        """Prompts that come together skip what one of them has just read."""
        others = [job for job in jobs if job is not reader and not job.encode]
        if others and reader.sequence and not reader.encode:
            prefix = Prefix.of(reader.keys, reader.sequence)
            for job in others:
                if (length := prefix.usable_by(np.array(job.reusable_keys, I64))) > _length(job):
                    _skip_to(job, prefix.first(length))

    def _batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        batches: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            length = None if self._decoder.takes_ragged_batches else len(job.tokens)
            batches[job if job.encode else length].append(job)
        return [*batches.values()]

    def _decode(self, batch: Sequence[Job]) -> None:
        sequences = [job.sequence for job in batch if job.sequence]
        if len(batch) == 1 and sequences[0].can_go_back and (draft := batch[0].draft()):
            self._verify(batch[0], sequences[0], draft)
            return
        tokens = [job.tokens[-1:] for job in batch]
        rows = self._decoder.logits(sequences, tokens, encoded=batch[0].encoded)
        for job, logits in zip(batch, rows, strict=True):
            with self._blaming([job]):
                job.advance(logits[-1])

    def _verify(self, job: Job, sequence: CachedSequence, draft: list[int]) -> None:
        """Each token is chosen as it would be without the draft, so the text is the same."""
        tokens = [job.tokens[-1], *draft]
        try:
            (rows,) = self._decoder.logits([sequence], [tokens], len(tokens), job.encoded)
            for logits, guess in zip(rows, [*draft, None], strict=True):
                if job.advance(logits) != guess or job.is_done:
                    break
        finally:
            sequence.truncate(len(job.tokens) - 1)

    @contextmanager
    def _blaming(self, jobs: Sequence[Job]) -> Iterator[None]:
        """An error reaches the owners of these jobs, and not whoever took the turn."""
        try:
            yield
        except Exception as error:
            for job in jobs:
                job.error = error
        except BaseException:  # Ctrl-C, perhaps between a step on recurrent state and its counting
            for job in jobs:
                _forget(job)
            raise


def _length(job: Job) -> int:
    return job.sequence.length if job.sequence else 0


def _unread(job: Job) -> list[int]:
    return job.tokens[_length(job) :]


def _skip_to(job: Job, sequence: CachedSequence) -> None:
    if len(job.tokens) == job.prompted:
        job.cached_tokens += sequence.length - _length(job)
    _forget(job)
    job.sequence = sequence


def _forget(job: Job) -> None:
    if job.sequence:
        job.sequence.clear()
    job.sequence = job.encoded = None
