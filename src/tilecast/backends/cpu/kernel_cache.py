"""Finds a kernel in the cache by its IR, without writing its LLVM text: that is half of a load."""

import json

import llvmlite.binding as llvm

from tilecast.backends.cpu import jit
from tilecast.backends.cpu.kernels.library import CompiledKernel, compile_kernel, generate
from tilecast.backends.cpu.kernels.microkernel import routines_called_by
from tilecast.backends.cpu.targets import Target
from tilecast.inspection.compilation import count_lookup, current_dump, stage
from tilecast.inspection.dump import Dump
from tilecast.ir.graph import Graph
from tilecast.ir.structure import structure_of
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.tcast.values import read_size, write_value

_loaded: dict[CacheEntry, CompiledKernel] = {}


@stage("generate")
def cached_kernel(body: Graph, target: Target) -> CompiledKernel:
    """As `compile_kernel`. Microkernels are checked when compiled, so the key names the CPU too."""
    machine = llvm.get_host_cpu_name(), target.triple
    entry = CacheEntry.of("kernels", machine, target, structure_of(body))
    with jit.lock:
        if (dump := current_dump()) and not dump.has_kernel(body):
            _dump(dump, body, target)  # first, so that code which LLVM refuses can be read
        kept = _loaded.get(entry) or _read(entry, body)
        count_lookup("kernels", entry.key, kept is not None)
        _loaded[entry] = kept or _write(entry, compile_kernel(body, target))
        return _loaded[entry]


def _dump(dump: Dump, body: Graph, target: Target) -> None:
    """The cache holds no text, so the kernel and its microkernels are generated afresh."""
    kernel = generate(body, target)
    dump.write_kernel(body, ".ll", kernel.text)
    for routine in routines_called_by(kernel):
        dump.write_routine(routine.name, routine.code().text)


def _read(entry: CacheEntry, body: Graph) -> CompiledKernel | None:
    if (data := entry.read()) is None:
        return None
    linkage, sizes, scratch_bytes = json.loads(bytes(data))
    if (address := jit.load_again(linkage)) is None:
        return None
    symbols = {symbol.name: symbol for symbol in body.symbols}
    parameters = tuple(symbols[name] for name in sizes)
    return CompiledKernel(address, parameters, read_size(scratch_bytes, symbols))


def _write(entry: CacheEntry, kernel: CompiledKernel) -> CompiledKernel:
    sizes = [size.name for size in kernel.sizes]
    facts = jit.linkage_of(kernel.address), sizes, write_value(kernel.scratch_bytes)
    entry.write(json.dumps(facts).encode())
    return kernel
