"""A compiled model."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tilecast.errors import ResourceError
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.runtime.profile import Ceilings, Profile, StepTimes, measure
from tilecast.runtime.signature import Signature, Sizes
from tilecast.runtime.tensors import to_torch
from tilecast.runtime.weights import SourceWeights


class Executable(Protocol):
    """What a back end makes of a graph."""

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]: ...

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes: ...

    def ceilings(self) -> Ceilings: ...

    def arena_bytes(self, sizes: Sizes) -> int: ...

    def explain(self) -> str: ...


class Program:
    """Call it as you would the model. Any thread may, and each result belongs to its caller."""

    def __init__(
        self,
        source: Graph,
        signature: Signature,
        assemble: Callable[[Sequence[Any]], Any],
        weights: SourceWeights,
        executable: Executable,
    ) -> None:
        self._source, self._signature, self._weights = source, signature, weights
        self._assemble, self._executable = assemble, executable

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._signature.bind(args, kwargs)
        try:
            outputs = self._executable.run(call.arrays, call.sizes)
        except (ResourceError, MemoryError) as error:
            shapes = zip(self._signature.tensors, call.arrays, strict=True)
            given = ", ".join(f"{name!r} of shape {list(array.shape)}" for name, array in shapes)
            fix = getattr(error, "fix", "") or "use a smaller batch"
            raise ResourceError(
                getattr(error, "problem", str(error)), at=f"with {given}", fix=fix
            ) from None
        return self._assemble([*map(to_torch, outputs)] if call.from_torch else outputs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel of a call with these arguments. The result prints as tables."""
        call = self._signature.bind(args, kwargs)
        return measure(
            lambda: self._executable.time_steps(call.arrays, call.sizes),
            self._executable.ceilings(),
        )

    def explain(self) -> str:
        """The inputs that the program takes, and the kernels that one call runs, in order."""
        lines = [f"input {name}: {type_}" for name, type_ in self._signature.tensors.items()]
        lines += [f"  where {guard.requirement}" for guard in self._signature.guards]
        return "\n".join([*lines, self._executable.explain()])

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {type_}" for name, type_ in self._signature.tensors.items())
        return f"Program({inputs})"
