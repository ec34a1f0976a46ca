"""An entry in which a language model generates."""

import time
from contextlib import closing
from operator import methodcaller
from pathlib import Path
from typing import Any

from tilecast.bench.contest import Contest
from tilecast.bench.engines import LLAMA_CPP, TWIN
from tilecast.bench.generation.llama_cpp import LlamaBuild, LlamaPlayer
from tilecast.bench.generation.player import (
    CompiledModelPlayer,
    GenerationPlayer,
    PipelinePlayer,
    TransformersPlayer,
)
from tilecast.bench.generation.referee import GenerationReferee
from tilecast.bench.generation_workload import GenerationWorkload
from tilecast.bench.isolation import Isolated
from tilecast.bench.results import Run
from tilecast.extras import require_extra

_PLAYERS: dict[str, type[GenerationPlayer]] = {
    "tilecast": PipelinePlayer,
    TWIN: CompiledModelPlayer,
    "torch": TransformersPlayer,
}


class GenerationContest(Contest):
    @property
    def _workload(self) -> GenerationWorkload:
        assert isinstance(self.case.inputs, GenerationWorkload)
        return self.case.inputs

    def _prepare(self) -> None:
        require_extra("bench", "torch", "transformers")
        settings = self.settings
        if settings.llama_cpp:
            require_extra("bench", "gguf")
            LlamaBuild(settings.llama_cpp).require_native()
        kept = settings.keep or self.folder
        referee = GenerationReferee(self._workload, self.folder, kept, settings.threads)
        self.show("running the source model")
        with closing(self._isolated(referee, {})) as process:
            self._passages = process.ask(GenerationReferee.passages)
        self.entry.reference, self.entry.prompt_tokens = "transformers", self._workload.prompt

    def _player(self, run: Run, folder: Path) -> GenerationPlayer:
        contestant, settings = run.contestant, self.settings
        given = contestant.precision, self._passages, self._workload.new, settings.threads, folder
        if contestant.engine == LLAMA_CPP:
            assert settings.llama_cpp
            return LlamaPlayer(*given, LlamaBuild(settings.llama_cpp))
        return _PLAYERS[contestant.engine](*given)

    def _start(self, run: Run, player: Isolated[Any]) -> None:
        began = time.perf_counter()
        player.ask(methodcaller("start"))
        run.set_up_seconds = time.perf_counter() - began
        run.divergence, run.weight_bytes, run.error, version = player.ask(methodcaller("quality"))
        if run.contestant.engine == LLAMA_CPP:
            run.version = version
        else:  # llama.cpp warms itself up in each turn
            player.ask(methodcaller("take_turn"))

    def _take_turn(self, run: Run, player: Isolated[Any]) -> None:
        times = player.ask(methodcaller("take_turn"))
        run.prompt_seconds.append(times.prompt)
        run.seconds.append(times.token)
