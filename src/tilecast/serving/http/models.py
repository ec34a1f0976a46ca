"""The models that a server has, by name."""

import time
from collections.abc import Mapping
from typing import Any

from tilecast.serving.engine import Engine
from tilecast.serving.http.failures import Refusal
from tilecast.serving.http.grammars import Grammars
from tilecast.serving.http.logprobs import Spellings


class Model:
    def __init__(self, name: str, engine: Engine, max_new_tokens: int) -> None:
        self.name, self.engine, self.max_new_tokens = name, engine, max_new_tokens
        self.pipeline, self._created = engine.pipeline, int(time.time())
        if self.pipeline.task == "generation":
            self.grammars = Grammars(self.pipeline)
            self.spellings = Spellings(self.pipeline.tokenizer)

    def described(self) -> dict[str, Any]:
        usual = {"id": self.name, "object": "model", "created": self._created}
        own = {"task": self.pipeline.task, "max_model_len": self.pipeline.context_length}
        return usual | {"owned_by": "tilecast"} | own


class Models:
    def __init__(self, engines: Mapping[str, Engine], max_new_tokens: int) -> None:
        self.all = {name: Model(name, engine, max_new_tokens) for name, engine in engines.items()}

    def chosen(self, name: str | None, *tasks: str) -> Model:
        """With no name, the first that is for one of the tasks."""
        if name is not None and name not in self.all:
            problem = f"there is no model {name!r:.100}; use {' or '.join(map(repr, self.all))}"
            raise Refusal(404, problem, code="model_not_found", param="model")
        for model in self.all.values() if name is None else [self.all[name]]:
            if not tasks or model.pipeline.task in tasks:
                return model
        problem = "no model here is" if name is None else f"{name!r} is not"
        raise Refusal(400, f"{problem} for {tasks[0]}", param="model")
