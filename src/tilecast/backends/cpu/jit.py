"""Compiles LLVM IR to relocatable objects, and loads those into the process."""

import os
import threading
from collections.abc import Mapping
from functools import cache

import llvmlite.binding as llvm

from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.targets import Target
from tilecast.runtime.cache import Entry

# LLVM's objects are not thread-safe. Holding the lock over a fork keeps them whole in the child.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# Never unloaded: the pool's threads may be inside this code until the process ends.
_libraries: list[llvm.ResourceTracker] = []


def emit_object(code: Code) -> bytes:
    with lock:
        machine = _machine(code.target)
        module = llvm.parse_assembly(str(code.module))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # Kernels are vectorised and unrolled as written; more of either only costs time.
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


def load(code: Code, imports: Mapping[str, int] | None = None) -> int:
    """The address of the compiled function. `imports` are the routines that it calls, by name."""
    with lock:
        # ORC, unlike MCJIT, raises on a bad object or a missing symbol instead of crashing.
        library = llvm.JITLibraryBuilder().add_object_img(_object_of(code)).add_current_process()
        for name, address in (imports or {}).items():
            library.import_symbol(name, address)
        loaded = library.export_symbol(code.name).link(_engine(), f"library{len(_libraries)}")
        _libraries.append(loaded)
        return loaded[code.name]


def _object_of(code: Code) -> bytes:
    entry = Entry.of("kernels", code.target.triple, code.target.cpu, str(code.module))
    if (kept := entry.read()) is not None:
        return bytes(kept)
    made = emit_object(code)
    entry.write(made)
    return made


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def _machine(target: Target) -> llvm.TargetMachine:
    _initialise()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _engine() -> llvm.LLJIT:
    _initialise()
    return llvm.create_lljit_compiler(use_jit_link=True)
