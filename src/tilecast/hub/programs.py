"""The programs behind one model: for each state of it, each part, and each kind of inputs."""

import secrets
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from tilecast.compiler import add_function
from tilecast.errors import UnsupportedError
from tilecast.frontends.pytorch.capture import recording_hook, state_of
from tilecast.hub.tracking.snapshot import Snapshot
from tilecast.hub.tracking.walk import FORWARD_HOOKS
from tilecast.runtime.concurrency import ReentrantMutex
from tilecast.runtime.forks import forks_delayed
from tilecast.runtime.module import ImportedModel, Module
from tilecast.runtime.options import Options
from tilecast.runtime.program import Program
from tilecast.runtime.specialisation import Specialisations
from tilecast.runtime.tensors import is_tensor
from tilecast.runtime.trees import Path, fold

# Takes the model to trace, and a key that means its graph in every process, if there is one.
Tracer: TypeAlias = Callable[[Any, str | None], ImportedModel]

_VARIANTS_KEPT = 3  # two adapters and none. Each holds its own copy of the weights


@dataclass
class _Variant:
    """The programs for one fingerprint. They are one module's, on the weights of `snapshot`."""

    snapshot: Snapshot
    module: Module
    programs: Specialisations[str, Program] = field(default_factory=Specialisations)
    revision: str = field(default_factory=secrets.token_hex)

    def follow(self, snapshot: Snapshot, newest: Program | None = None) -> None:
        if changed := snapshot.weights_changed_since(self.snapshot):
            self.revision = secrets.token_hex()
            if program := newest or next(iter(self.programs), None):
                program.update_weights(changed)
            else:  # a compile that failed may have left the old weights
                self.module = Module(self.module.options)
        self.snapshot = snapshot


class Programs:
    """Every method first checks the model, and so deals in programs for it as it now is.

    Each takes the model as an argument: to hold it would make a cycle, and delay freeing weights.
    """

    def __init__(self, model_class: type, options: Options) -> None:
        self._model_class, self._options = model_class, options
        self._variants: list[_Variant] = []  # the last used comes last
        self._lock = ReentrantMutex()
        self.may_compile = True

    def listed(self, model: Any) -> list[Program]:
        with self._lock.held:
            return [*self._variant(model).programs] if self._variants else []

    def revision(self, model: Any) -> str:
        """A token for the model's present state, weights included."""
        with self._lock.held:
            return self._variant(model).revision

    def run(
        self, model: Any, part: str, inputs: Mapping[str, Any], trace: Tracer, detail: object = None
    ) -> tuple[Any, str]:
        """The result of a program that takes the inputs' sizes, and the revision that gave it.

        `detail` is whatever else the trace depends on.
        """
        kind = _kind_of_call(part, inputs, detail)
        with self._lock.held:
            variant = self._variant(model)
            revision = variant.revision
            program, call = variant.programs.choose(
                kind,
                lambda program: program._bind((), inputs),
                lambda _: self._compiled(model, variant, part, kind, trace),
            )
        return program._run(call), revision

    def step(
        self,
        model: Any,
        inputs: Mapping[str, Any],
        trace: Tracer,
        *,
        is_first: bool,
        detail: object,
        may_not_fit: bool,
    ) -> Program:
        """The program that generates. Only at a prefill are the weights' values sampled."""
        kind = _kind_of_call("step", inputs, detail)
        with self._lock.held:
            variant = self._variant(model, with_samples=is_first)
            return variant.programs.choose(
                kind,
                lambda program: may_not_fit and program._signature.bind((), inputs),
                lambda _: self._compiled(model, variant, "step", kind, trace),
            )[0]

    def _variant(self, model: Any, with_samples: bool = True) -> _Variant:
        variants = self._variants
        if variants and variants[-1].snapshot.is_current(with_samples=with_samples):
            return variants[-1]
        snapshot = Snapshot(model, self._model_class)
        alike = (it for it in variants if it.snapshot.fingerprint == snapshot.fingerprint)
        variant = next(alike, None) or _Variant(snapshot, Module(self._options))
        variant.follow(snapshot)
        others = [it for it in variants if it is not variant and it.programs.last_used()]
        self._variants = [*others, variant][-_VARIANTS_KEPT:]
        return variant

    @forks_delayed()
    def _compiled(
        self, model: Any, variant: _Variant, part: str, kind: str, trace: Tracer
    ) -> Program:
        if not self.may_compile:
            problem = (
                "no program takes this call of the model as it now is, and compiles are forbidden"
            )
            raise UnsupportedError(problem, fix="make such a call before `forbid_compiles`")
        before, source = variant.snapshot, self._source(model)
        key = f"{before.fingerprint} {kind}" if before.is_portable else None
        program = add_function(variant.module, lambda: trace(source, key), state_of(source), part)
        after = Snapshot(model, self._model_class)
        if names := [name for name, it in before.hooks.items() if after.hooks.get(name) != it]:
            raise recording_hook(names[0])
        variant.follow(after, program)  # what its code sets up at a first call makes it no other
        return program

    def _source(self, model: Any) -> Any:
        """The model as transformers runs it, less what runs in Python around a program."""
        source: Any = object.__new__(self._model_class)
        vars(source).update(vars(model), **{it: type(vars(model)[it])() for it in FORWARD_HOOKS})
        vars(source).pop("forward", None)
        return source


def _kind_of_call(part: str, inputs: Mapping[str, Any], detail: object) -> str:
    """With the settings of torch that would show in a trace."""
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return repr((part, _kind_of(inputs), detail, autocast, torch.get_default_dtype()))


def _kind_of(argument: object) -> object:
    """What a program is specific to: all but the sizes of tensors and the width of integers."""

    def of_leaf(_: Path, leaf: Any) -> object:
        return ("tensor", leaf.ndim, "float" in str(leaf.dtype)) if is_tensor(leaf) else leaf

    def in_any_order(_: object, parts: dict[Hashable, object]) -> object:
        return sorted(parts.items(), key=lambda part: str(part[0]))

    return fold(argument, of_leaf, in_any_order)
