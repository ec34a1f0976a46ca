"""IREE, compiled for this very CPU.

Weights become its parameters, which it packs once as it loads. Arguments would be packed in every
call, and constants would put gigabytes through the compiler.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llvmlite.binding as llvm
import numpy as np

from tilecast.bench.engines.job import Job, TimedCall
from tilecast.bench.engines.stablehlo import EntryFunction, read_entry
from tilecast.bench.store import digest
from tilecast.errors import ModelError, first_line
from tilecast.ir.dtypes import U8
from tilecast.runtime.files import bytes_of, replacing

if TYPE_CHECKING:
    from jaxlib.mlir import ir

_SCOPE = "weights"
_STACK_BYTES = 2 << 20  # fused attention overflows the default
_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    f"--iree-llvmcpu-stack-allocation-limit={_STACK_BYTES // 2}",
    "--iree-global-opt-use-im2col-for-convs",  # several times as fast as direct convolutions
)
# IREE 3.14's default path of data tiling gets ResNet wrong and cannot compile T5-large. Of these
# two, the first gets ResNet wrong on AVX2, and the second cannot compile BERT-large.
_TILING = ("--iree-global-opt-data-tiling",)
_TILING_OF_CONVOLUTIONS = "--iree-opt-data-tiling", "--iree-opt-experimental-early-data-tiling"


def set_up(job: Job) -> TimedCall:
    import iree.runtime as runtime

    entry = read_entry(job)
    compiled = _compiled(entry, job.folder)
    runtime.flags.parse_flags(
        f"--task_topology_group_count={job.threads}", f"--task_worker_stack_size={_STACK_BYTES}"
    )
    device = runtime.get_driver("local-task").create_default_device(allocators=["caching"])
    config, index = runtime.Config(device=device), runtime.ParameterIndex()
    for position in entry.weights:
        index.add_buffer(str(position), bytes_of(entry.arguments[position]))
    provider = index.create_provider(scope=_SCOPE)
    parameters = runtime.create_io_parameters_module(config.vm_instance, provider)
    code = runtime.VmModule.mmap(config.vm_instance, str(compiled))
    function = runtime.load_vm_modules(parameters, code, config=config)[-1][job.file.function]
    arrays = (it for at, it in enumerate(entry.arguments) if at not in entry.weights)
    inputs = [runtime.asdevicearray(device, array) for array in arrays]

    def call() -> Sequence[Any]:
        outputs = function(*inputs)
        return outputs if isinstance(outputs, tuple | list) else [outputs]

    return call


def _compiled(entry: EntryFunction, folder: Path) -> Path:
    import iree.compiler as compiler

    _make_parameters(entry.function, entry.weights)
    code = entry.module.operation.get_asm(binary=True)  # text, since IREE's MLIR is not jaxlib's
    host = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    outline = entry.module.operation.get_asm(large_elements_limit=0)
    flags = _FLAGS + (_TILING_OF_CONVOLUTIONS if "stablehlo.convolution" in outline else _TILING)
    key = digest({"code": np.frombuffer(code, U8)}, flags, host, version("iree-base-compiler"))
    path = folder / f"{key}.vmfb"
    if not path.exists():
        try:
            with replacing(path) as draft:
                compiler.compile_str(
                    code, input_type="stablehlo", extra_args=flags, output_file=str(draft)
                )
        except compiler.CompilerToolError as error:
            _, found, complaint = str(error).partition("error: ")
            reason = complaint.splitlines()[0] if found else first_line(error)
            raise ModelError(f"IREE cannot compile it: {reason}") from None
    return path


def _make_parameters(function: ir.OpView, positions: Iterable[int]) -> None:
    from jaxlib.mlir import ir

    block = function.regions[0].blocks[0]
    function.context.allow_unregistered_dialects = True
    with function.context, function.location, ir.InsertionPoint.at_block_begin(block):
        for position in sorted(positions, reverse=True):
            argument = block.arguments[position]
            name = f'#flow.parameter.named<"{_SCOPE}"::"{position}"> : {argument.type}'
            attributes = {"value": ir.Attribute.parse(name)}
            load = ir.Operation.create("flow.tensor.constant", [argument.type], [], attributes)
            argument.replace_all_uses_with(load.result)
            block.erase_argument(position)
        results = function.attributes["function_type"].value.results
        signature = ir.FunctionType.get(list(block.arguments.types), results)
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        if "arg_attrs" in function.attributes:
            del function.attributes["arg_attrs"]
