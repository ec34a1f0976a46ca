"""Drives a generator's scheduler, and passes on what each turn has added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilecast.pipelines.generation.job import Completion, Job, Logprob
from tilecast.pipelines.generation.scheduler import Scheduler
from tilecast.serving.batcher import Batcher
from tilecast.serving.request import Request


class Delta(NamedTuple):
    """What is new in one of a request's jobs."""

    choice: int
    text: str
    logprobs: Sequence[Logprob]
    completion: Completion | None  # in the last one


@dataclass(eq=False)
class Generations:
    request: Request[Any]
    jobs: Sequence[Job]
    answer: Callable[[list[Completion]], Any]
    listener: Callable[[Delta], None] | None = None
    unfinished: dict[int, int] = field(default_factory=dict)  # by job, the logprobs passed on


class DecoderBatcher(Batcher[Generations]):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        super().__init__()

    def _begin(self, work: Generations) -> None:
        work.unfinished = dict.fromkeys(range(len(work.jobs)), 0)
        for job in work.jobs:
            self._scheduler.add(job)

    def _step(self) -> None:
        for work in [work for work in self._live if work.request.done()]:
            self._live.remove(work)
            self._abandon(work)
        self._scheduler.take_turn()  # even with nothing live, as it frees the abandoned jobs' pages
        for work in self._live:
            with work.request.taking_errors():
                self._report(work)

    def _report(self, work: Generations) -> None:
        for choice, passed_on in [*work.unfinished.items()]:
            job = work.jobs[choice]
            # This first, since a direct caller of the pipeline may be taking a turn.
            completion = job.completion() if job.is_done else None
            if work.listener and (job.pieces or completion):
                text = "".join(job.pieces.popleft() for _ in range(len(job.pieces)))
                logprobs = job.logprobs[passed_on:]
                work.unfinished[choice] += len(logprobs)
                work.listener(Delta(choice, text, logprobs, completion))
            if completion:
                del work.unfinished[choice]
                self._count(job)
        if not work.unfinished:
            work.request.finish(work.answer([job.completion() for job in work.jobs]))

    def _abandon(self, work: Generations) -> None:
        for choice in work.unfinished:
            work.jobs[choice].is_cancelled = True
            self._count(work.jobs[choice])

    def _count(self, job: Job) -> None:
        if generated := len(job.generated):
            prompt = job.encoder_tokens or job.prompted
            self.tokens.update(prompt=prompt, cached=job.cached_tokens, generated=generated)
