"""XLA, through JAX's client. Weights stay on the device as arguments, as JAX's users hold them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tilecast.bench.engines.job import Job, TimedCall
from tilecast.bench.engines.stablehlo import read_entry

if TYPE_CHECKING:
    from jaxlib.mlir import ir

_PRODUCTS = "stablehlo.dot_general", "stablehlo.dot", "stablehlo.convolution"


def set_up(job: Job) -> TimedCall:
    os.environ["PJRT_NPROC"] = str(job.threads)
    import jax
    from jax.extend.backend import get_backend, get_compile_options
    from jaxlib.xla_client import DeviceList

    from tilecast.frontends.stablehlo.xla import with_fixed_main

    entry = read_entry(job)
    module = with_fixed_main(entry.module, entry.function, [it.shape for it in entry.arguments])
    if (job.device, job.precision) == ("cuda", "float32"):
        forbid_tf32(module)
    backend, options = get_backend(job.device), get_compile_options(1, 1)
    device = backend.local_devices()[0]
    executable = backend.compile_and_load(module, DeviceList((device,)), options)
    with jax.enable_x64(True):  # or 64-bit arguments would be narrowed
        arguments = jax.device_put(entry.arguments, device)
    return lambda: jax.block_until_ready(executable.execute(arguments))


def forbid_tf32(module: ir.Module) -> None:
    """On a GPU, XLA rounds the operands of a product unless the op asks for more."""
    from jaxlib.mlir import ir

    highest = "#stablehlo<precision HIGHEST>"
    both = ir.Attribute.parse(f"[{highest}, {highest}]", module.context)

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if operation.name in _PRODUCTS and "algorithm" not in operation.attributes:
            operation.attributes["precision_config"] = both
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
