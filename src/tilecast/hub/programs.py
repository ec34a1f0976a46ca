"""The programs behind one model: for each state of it, each part, and each kind of inputs."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from tilecast.errors import UnsupportedError
from tilecast.hub.tracking.snapshot import Snapshot
from tilecast.hub.tracking.walk import FORWARD_HOOKS
from tilecast.runtime.concurrency import ReentrantMutex
from tilecast.runtime.forks import forks_delayed
from tilecast.runtime.program import Program
from tilecast.runtime.specialisation import specialised_call
from tilecast.runtime.tensors import is_tensor

# Takes the module to trace, and a key that means its graph in every process, if there is one.
Compiler: TypeAlias = Callable[[Any, str | None], Program]

_VARIANTS_KEPT = 3  # two adapters and none. Each program holds its own copy of the weights


@dataclass
class _Variant:
    """The programs, by kind, for one fingerprint. They have the weights of `snapshot`."""

    snapshot: Snapshot
    by_kind: dict[str, list[Program]] = field(default_factory=lambda: defaultdict(list))
    revision: str = field(default_factory=secrets.token_hex)

    @property
    def programs(self) -> list[Program]:
        return [it for programs in self.by_kind.values() for it in programs]

    def follow(self, snapshot: Snapshot) -> None:
        if changed := snapshot.weights_changed_since(self.snapshot):
            self.revision = secrets.token_hex()
            for program in self.programs:
                program.update_weights(changed)
        self.snapshot = snapshot


class Programs:
    """Every method first checks the model, and so deals in programs for it as it now is.

    Each takes the model as an argument: to hold it would make a cycle, and delay freeing weights.
    """

    def __init__(self, model_class: type) -> None:
        self._model_class = model_class
        self._variants: list[_Variant] = []  # the last used comes last
        self._lock = ReentrantMutex()

    def listed(self, model: Any) -> list[Program]:
        with self._lock.held:
            return self._variant(model).programs if self._variants else []

    def revision(self, model: Any) -> str:
        """A token for the model's present state, weights included."""
        with self._lock.held:
            return self._variant(model).revision

    def run(
        self, model: Any, part: str, inputs: Mapping[str, Any], compile: Compiler
    ) -> tuple[Any, str]:
        """The result of a program that takes the inputs' sizes, and the revision that gave it."""
        kind = _kind_of_call(part, inputs)
        with self._lock.held:
            variant = self._variant(model)
            programs, revision = variant.by_kind[kind], variant.revision
            call = specialised_call(
                programs, (), inputs, lambda: self._compiled(model, variant, kind, compile)
            )
        return call(), revision

    def step(
        self, model: Any, inputs: Mapping[str, Any], compile: Compiler, is_first: bool
    ) -> Program:
        """The program that generates. Only at a prompt are the weights' values sampled."""
        kind = _kind_of_call("step", inputs)
        with self._lock.held:
            variant = self._variant(model, with_samples=is_first)
            if not (programs := variant.by_kind[kind]):
                programs.append(self._compiled(model, variant, kind, compile))
            return programs[0]

    def _variant(self, model: Any, with_samples: bool = True) -> _Variant:
        variants = self._variants
        if variants and variants[-1].snapshot.is_current(with_samples=with_samples):
            return variants[-1]
        snapshot = Snapshot(model, self._model_class)
        alike = (it for it in variants if it.snapshot.fingerprint == snapshot.fingerprint)
        variant = next(alike, None) or _Variant(snapshot)
        variant.follow(snapshot)
        others = [it for it in variants if it is not variant and it.programs]
        self._variants = [*others, variant][-_VARIANTS_KEPT:]
        return variant

    @forks_delayed()
    def _compiled(self, model: Any, variant: _Variant, kind: str, compile: Compiler) -> Program:
        before = variant.snapshot
        key = f"{before.fingerprint} {kind}" if before.is_portable else None
        program = compile(self._source(model), key)
        after = Snapshot(model, self._model_class)
        if names := [name for name, it in before.hooks.items() if after.hooks.get(name) != it]:
            problem = "a hook keeps something from each call, and a program runs no Python"
            fix = "remove it, or use output_hidden_states=True to see the layers' results"
            raise UnsupportedError(problem, at=names[0], fix=fix)
        variant.follow(after)  # what its code sets up at a first call makes it no other model
        return program

    def _source(self, model: Any) -> Any:
        """The model as transformers runs it, less what runs in Python around a program."""
        source: Any = object.__new__(self._model_class)
        vars(source).update(vars(model), **{it: type(vars(model)[it])() for it in FORWARD_HOOKS})
        vars(source).pop("forward", None)
        return source


def _kind_of_call(part: str, inputs: Mapping[str, Any]) -> str:
    """With the settings of torch that would show in a trace."""
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return repr((part, _kind_of(inputs), autocast, torch.get_default_dtype()))


def _kind_of(argument: Any) -> Any:
    """What a program is specific to: all but the sizes of tensors and the width of integers."""
    if is_tensor(argument):
        return "tensor", argument.ndim, "float" in str(argument.dtype)
    if isinstance(argument, Mapping):
        return sorted((str(name), _kind_of(it)) for name, it in argument.items())
    return list(map(_kind_of, argument)) if isinstance(argument, tuple | list) else argument
