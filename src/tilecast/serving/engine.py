"""A pipeline behind a bounded queue, which batches the requests of many callers."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Integral
from operator import itemgetter
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from tilecast.errors import InputError, OptionError, UnsupportedError
from tilecast.ir.dtypes import Array
from tilecast.pipelines.activations import ACTIVATIONS
from tilecast.pipelines.generation.job import Completion, Job
from tilecast.pipelines.generation.text import Prompt
from tilecast.pipelines.labels import Label
from tilecast.pipelines.tokenizer import require_text
from tilecast.pipelines.transcription import Transcript
from tilecast.runtime.files import PathLike
from tilecast.runtime.machine import usable_cores
from tilecast.serving.admission import Admission, require_few_characters, require_few_tokens
from tilecast.serving.decoding import DecoderBatcher, Delta, Generations
from tilecast.serving.encoding import EncoderLanes, Texts
from tilecast.serving.request import Request
from tilecast.serving.weights import LiveWeights

T = TypeVar("T")
MakeJobs: TypeAlias = Callable[[], Sequence[Job]]

CLASSIFIERS = "text-classification", "reranking"
TASKS = "generation", "embedding", *CLASSIFIERS, "transcription"
_BATCH_TOKENS_FOR_A_THREAD = 128  # enough for full speed, and little for a query to wait behind
_HELPERS = 4  # threads that tokenize, or that each follow one transcription
_FEW_CHARACTERS = 1000  # are tokenized about as fast as a helper wakes


class Engine:
    """Each method gives a future at once, which can be awaited, and cancelled while it runs."""

    def __init__(self, pipeline: Any, *, queue: int = 256, batch_tokens: int | None = None) -> None:
        """`queue` bounds the requests that wait or run, and `batch_tokens` an encoder's batch."""
        if (task := getattr(pipeline, "task", type(pipeline).__name__)) not in TASKS:
            fix = f"give a pipeline for {' or '.join(TASKS)}"
            raise UnsupportedError(f"an engine cannot serve {task}", fix=fix)
        if batch_tokens is None:
            threads = pipeline._module.options.threads or usable_cores()
            batch_tokens = _BATCH_TOKENS_FOR_A_THREAD * threads
        for name, count in {"queue": queue, "batch_tokens": batch_tokens}.items():
            if not isinstance(count, Integral) or count < 1:
                raise OptionError(f"{name} is {count!r}", fix="give a whole number above 0")
        self.pipeline, self.admission = pipeline, Admission(queue)
        self.batcher: Any = _batcher_for(pipeline, batch_tokens)
        self.weight_updates = 0
        self._weights, self._updating = LiveWeights(pipeline), threading.Lock()
        self._helpers = ThreadPoolExecutor(_HELPERS, "tilecast-helper")

    def generate(self, prompt: Prompt, **settings: Any) -> Request[Completion]:
        return self._generate(partial(self._one_job, prompt, settings), itemgetter(0))

    async def stream(self, prompt: Prompt, **settings: Any) -> AsyncGenerator[str]:
        """The new text, piece by piece. Closing the stream ends the work."""
        async with aclosing(self.deltas(partial(self._one_job, prompt, settings))) as deltas:
            async for delta in deltas:
                if delta.text:
                    yield delta.text

    def completions(self, make_jobs: MakeJobs) -> Request[list[Completion]]:
        """Several generations as one request."""
        return self._generate(make_jobs, list)

    async def deltas(self, make_jobs: MakeJobs) -> AsyncGenerator[Delta]:
        loop, news = asyncio.get_running_loop(), asyncio.Queue[Delta | None]()

        def tell(delta: Delta | None) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(news.put_nowait, delta)

        request = self._generate(make_jobs, len, tell)
        request.add_done_callback(lambda _: tell(None))
        try:
            while delta := await news.get():
                yield delta
            request.result()  # which raises its error
        finally:
            request.cancel()

    def embed(
        self, texts: Sequence[str], *, prompt_name: str | None = None, truncate: bool | None = None
    ) -> Request[Array]:
        """A row for each text."""
        self._require("embedding")
        prompt = self.pipeline.prompt_named(prompt_name)
        cut = self.pipeline.settings.truncates if truncate is None else truncate
        for text in (listed := _listed(texts)):
            require_text(text)
        return self._encode([prompt + text for text in listed], cut, np.stack, prompt)

    def rerank(
        self, query: str, texts: Sequence[str], *, truncate: bool = True, raw_scores: bool = False
    ) -> Request[Array]:
        """The score of each text, in the order given."""
        self._require("reranking")
        activate = ACTIVATIONS["identity" if raw_scores else self.pipeline.settings.pair_activation]
        pairs = [(query, text) for text in _listed(texts)]
        return self._encode(pairs, truncate, lambda rows: activate(np.stack(rows)[:, 0]))

    def classify(
        self, texts: Sequence[Any], *, truncate: bool = False, raw_scores: bool = False
    ) -> Request[list[list[Label]]]:
        """For each text or pair of texts, all labels with their scores, the likeliest first."""
        self._require(*CLASSIFIERS)
        settings = self.pipeline.settings
        ranked = (replace(settings, activation="identity") if raw_scores else settings).likeliest
        return self._encode(_listed(texts), truncate, lambda rows: [ranked(r, None) for r in rows])

    def transcribe(self, sound: Any, **settings: Any) -> Request[Transcript]:
        self._require("transcription")
        request = Request[Transcript]()
        unless_cancelled = partial(_unless_cancelled, request)

        def run() -> None:
            with request.taking_errors():
                unless_cancelled()
                made = self.pipeline.transcribe(sound, _before_window=unless_cancelled, **settings)
                request.finish(made)

        self.admission.enter(request)
        self.admission.start(request, partial(self._helpers.submit, run))
        return request

    def update_weights(self, weights: Mapping[str, Any] | PathLike | None) -> None:
        """Load tensors, a safetensors file or a LoRA adapter's folder, in place of any adapter.

        It blocks until they are in force. Each request sees the old weights or the new.
        """
        with self._updating:
            update = self._weights.prepared(weights)
            with self.admission.paused():
                update()
                self.weight_updates += 1

    def close(self, *, cancel: bool = False) -> None:
        """Refuse new requests, finish or cancel the others, and end the engine's threads."""
        self.admission.close(cancel)
        self._helpers.shutdown()
        if self.batcher:
            self.batcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(cancel=kind is not None)

    def _require(self, *tasks: str) -> None:
        if self.pipeline.task not in tasks:
            raise InputError(f"the model is for {self.pipeline.task}, and not for {tasks[0]}")

    def _one_job(self, prompt: Prompt, settings: dict[str, Any]) -> list[Job]:
        if settings.get("num_beams", 1) != 1:
            raise OptionError("an engine has no beam search", fix="call the pipeline itself")
        return [self.pipeline.job(prompt, **settings | {"num_beams": 1})]

    def _generate(
        self,
        make_jobs: MakeJobs,
        answer: Callable[[list[Completion]], T],
        listener: Callable[[Delta], None] | None = None,
    ) -> Request[T]:
        def prepare(request: Request[T]) -> Generations:
            jobs = make_jobs()
            request.tokens = sum(job.encoder_tokens or job.prompted for job in jobs)
            return Generations(request, jobs, answer, listener)

        self._require("generation")
        return self._submit(prepare)

    def _encode(
        self, texts: list[Any], truncate: bool, answer: Callable[[list[Array]], T], prompt: str = ""
    ) -> Request[T]:
        parts = [*chain(*(text if isinstance(text, list | tuple) else [text] for text in texts))]
        is_quick = sum(len(part) + 1 for part in parts if isinstance(part, str)) <= _FEW_CHARACTERS

        def prepare(request: Request[T]) -> Texts:
            require_few_characters(parts, self.pipeline.context_length)
            encodings = []
            for text in texts:
                _unless_cancelled(request)
                encodings.append(self.pipeline.tokenize(text, truncate))
                request.tokens += len(encodings[-1])
                require_few_tokens(request.tokens)
                if not is_quick:
                    time.sleep(0)  # or each other thread would wait 5 ms for the GIL, every time
            return Texts(request, encodings, answer, prompt)

        return self._submit(prepare, is_quick)

    def _submit(
        self, prepare: Callable[[Request[T]], Generations | Texts], is_quick: bool = False
    ) -> Request[T]:
        """A request has its place in the queue before it costs any work.

        One that `is_quick` to prepare waits for no helper, as all may be busy with large ones.
        """
        request = Request[T]()

        def run() -> None:
            with request.taking_errors():
                _unless_cancelled(request)
                self.admission.start(request, partial(self.batcher.add, prepare(request)))

        self.admission.enter(request)
        if is_quick:
            run()
        else:
            self._helpers.submit(run)
        return request


def _batcher_for(pipeline: Any, batch_tokens: int) -> DecoderBatcher | EncoderLanes | None:
    """Transcriptions need none: their threads take turns at the pipeline's scheduler."""
    if pipeline.task == "generation":
        return DecoderBatcher(pipeline.scheduler)
    if pipeline.task == "embedding":
        return EncoderLanes(pipeline.embed, batch_tokens)
    if pipeline.task in CLASSIFIERS:
        return EncoderLanes(lambda encodings, _: pipeline.logits(encodings), batch_tokens)
    return None


def _unless_cancelled(request: Request[Any]) -> None:
    if request.done():
        raise CancelledError


def _listed(texts: object) -> list[Any]:
    if not isinstance(texts, list | tuple) or not texts:
        raise InputError(f"the texts are {texts!r:.40}", fix="give a list of one or more")
    return [*texts]
