"""A JAX function as a cross-check takes it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import core

from tilecast.frontends.crosscheck.modules import enclosing
from tilecast.frontends.stablehlo.origins import module_of
from tilecast.ir.dtypes import Array


@dataclass(frozen=True)
class JaxSource:
    call: Callable[..., Any]  # takes the inputs, and then the weights
    weights: Sequence[Array]

    def result(self, arrays: Sequence[Array]) -> Any:
        """Op by op: XLA then compiles each kind of layer once, rather than the whole model."""
        with jax.default_device(jax.devices("cpu")[0]):
            traced, shapes = jax.make_jaxpr(self.call, return_shape=True)(*arrays, *self.weights)
            leaves = core.jaxpr_as_fun(traced)(*arrays, *self.weights)
        return jax.tree.structure(shapes).unflatten(leaves)

    def module_results(self, arrays: Sequence[Array]) -> Mapping[str, Sequence[Array]]:
        """All that is computed under each named scope."""
        results: dict[str, list[Array]] = defaultdict(list)
        with jax.default_device(jax.devices("cpu")[0]):
            traced = jax.make_jaxpr(self.call)(*arrays, *self.weights)
            _evaluate(traced, [*arrays, *self.weights], [], results)
        return results

    def flatten(self, result: Any) -> tuple[list[Any], Any]:
        return jax.tree.flatten(result)


def _evaluate(
    traced: core.ClosedJaxpr,
    arguments: Sequence[Any],
    scopes: list[str],
    results: dict[str, list[Array]],
) -> list[Any]:
    jaxpr = traced.jaxpr
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*traced.consts, *arguments), strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [it.val if isinstance(it, core.Literal) else values[it] for it in atoms]

    for equation in jaxpr.eqns:
        inner = [*scopes, *str(equation.source_info.name_stack).split("/")]
        if equation.primitive.name in ("jit", "pjit"):
            outputs = _evaluate(equation.params["jaxpr"], read(equation.invars), inner, results)
        else:
            variables = [*{it: 0 for it in equation.invars if not isinstance(it, core.Literal)}]
            alone = jaxpr.replace(
                constvars=[], invars=variables, outvars=equation.outvars, eqns=[equation]
            )
            outputs = core.jaxpr_as_fun(core.ClosedJaxpr(alone, []))(*read(variables))
        values.update(zip(equation.outvars, outputs, strict=True))
        for module in enclosing(module_of(inner)):
            results[module] += map(np.asarray, outputs)
    return read(jaxpr.outvars)
