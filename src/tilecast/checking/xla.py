"""What XLA makes of a StableHLO file or a JAX function."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tilecast.errors import InputError
from tilecast.extras import require_extra
from tilecast.ir.dtypes import Array
from tilecast.runtime.signature import BoundCall
from tilecast.runtime.weights.sources import SourceWeights


def result_of_xla(
    model: Any,
    inputs: Any,
    function: str | None,
    weights: Any,
    sources: SourceWeights,
    call: BoundCall,
) -> Any:
    """For a file, bound arguments that `weights` leaves out come from the program."""
    require_extra("jax", "jax", "jaxlib")
    from tilecast.frontends.bound_weights import bound_weights
    from tilecast.frontends.stablehlo.functions import run_function
    from tilecast.frontends.stablehlo.xla import run_file

    def arguments(names: Sequence[str]) -> Mapping[str, Array]:
        given = {name: sources[name] for name in names if name in sources.by_name}
        given |= bound_weights(weights, names)
        free = [name for name in names if name not in given]
        if len(free) != len(call.arrays):
            problem = f"the function takes {len(free)} inputs, and the program {len(call.arrays)}"
            raise InputError(problem, at=model, fix="give the function that it was compiled from")
        return given | dict(zip(free, call.arrays, strict=True))

    if isinstance(model, str | os.PathLike):
        return run_file(model, function, arguments)
    return run_function(model, inputs, weights)
