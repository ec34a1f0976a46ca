"""What every engine does for a language model, and how tilecast and transformers do it."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tilecast
from tilecast.bench.generation_workload import CAUSAL, Passages
from tilecast.checking.divergence import mean_divergence
from tilecast.hub.loading import load_model, silence_transformers
from tilecast.ir.dtypes import Array
from tilecast.runtime.kv_cache.sequences import KVCache


class Times(NamedTuple):
    """In seconds."""

    prompt: float
    token: float  # each step after the prompt's


class Quality(NamedTuple):
    divergence: float  # from float32, in nats a token
    weight_bytes: int
    error: float | None = None  # of the logits, if the engine shows them
    version: str = ""  # if no package has it


@dataclass
class GenerationPlayer(ABC):
    """Lives in a process of its own."""

    precision: str
    passages: Passages
    new: int
    threads: int
    folder: Path  # for what the engine compiles; an earlier run may have left some of that here

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def quality(self) -> Quality: ...

    @abstractmethod
    def take_turn(self) -> Times: ...

    def _quality_of(self, logits: Array, weight_bytes: int) -> Quality:
        expected = np.load(self.passages.logits)
        error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
        if not np.isfinite(error):
            raise tilecast.Error("its results are wrong: the logits are not finite")
        return Quality(mean_divergence(expected, logits), weight_bytes, float(error))

    def _greedy(self) -> dict[str, Any]:
        """The prompt's step gives one token more."""
        return {"do_sample": False, "eos_token_id": None, "max_new_tokens": self.new + 1}


class PipelinePlayer(GenerationPlayer):
    def start(self) -> None:
        options = {"precision": self.precision, "threads": self.threads}
        self._pipeline = tilecast.pipeline(self.passages.checkpoint, "generation", **options)

    def quality(self) -> Quality:
        decoder, scored = self._pipeline._decoder, self.passages.scored
        logits = [
            decoder.logits([KVCache().sequence()], [row[:-1]], len(row[scored]))[0]
            for row in self.passages.tokens
        ]
        return self._quality_of(np.stack(logits), decoder._step._executable.weights.nbytes)

    def take_turn(self) -> Times:
        scheduler = self._pipeline.scheduler
        scheduler.between_jobs(lambda: None)  # or it would reuse the last turn's prompt
        job = self._pipeline.job(self.passages.prompt, **self._greedy(), num_beams=1, stop=())
        began = time.perf_counter()
        scheduler.add(job)
        scheduler.run_until(lambda: job.generated or job.is_done)
        first = time.perf_counter()
        scheduler.run_until(lambda: job.is_done)
        ended = time.perf_counter()
        job.completion()  # which raises its error
        return Times(first - began, (ended - first) / (len(job.generated) - 1))


class TransformersPlayer(GenerationPlayer):
    """Eager torch, through `generate`."""

    def start(self) -> None:
        silence_transformers()
        import torch

        torch.set_num_threads(self.threads)
        self._model: Any = self._load()

    def quality(self) -> Quality:
        import torch

        ids = torch.from_numpy(self.passages.tokens)
        inputs = {"attention_mask": torch.ones_like(ids), "use_cache": True}
        with torch.no_grad():
            logits = self._model(ids, **inputs).logits[:, self.passages.scored]
        return self._quality_of(logits.numpy(), self._weight_bytes())

    def take_turn(self) -> Times:
        import torch

        ids, clock = torch.tensor([self.passages.prompt]), _Clock()
        inputs = {"attention_mask": torch.ones_like(ids), "streamer": clock, "num_beams": 1}
        self._model.generate(ids, **inputs, **self._greedy())
        return Times(clock[1] - clock[0], (clock[-1] - clock[1]) / (len(clock) - 2))

    def _load(self) -> Any:
        return load_model(CAUSAL, self.passages.checkpoint)

    def _weight_bytes(self) -> int:
        return sum(parameter.nbytes for parameter in self._model.parameters())


class CompiledModelPlayer(TransformersPlayer):
    """tilecast, through `generate`."""

    def _load(self) -> Any:
        options: dict[str, Any] = {"precision": self.precision, "threads": self.threads}
        return tilecast.from_pretrained(self.passages.checkpoint, **options)

    def _weight_bytes(self) -> int:
        return self._model.programs[0]._executable.weights.nbytes


class _Clock(list[float]):
    """A streamer that notes when the prompt, and then each token, arrives."""

    def put(self, _: object) -> None:
        self.append(time.perf_counter())

    def end(self) -> None:
        pass
