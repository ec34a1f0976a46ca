"""Compiles LLVM IR to relocatable objects, and loads those into the process."""

import itertools
import sys
import threading
from collections.abc import Mapping
from functools import cache
from typing import TypeAlias

import llvmlite.binding as llvm

from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.targets import Target
from tilecast.ir.ops.pointwise import FUNCTIONS
from tilecast.runtime.cache import CacheEntry
from tilecast.runtime.system import at_fork, c_functions

_HAS_JIT_LINK = sys.platform != "win32"

# LLVM's objects are not thread-safe. Holding the lock over a fork keeps them whole in the child.
lock = threading.RLock()
at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# Never unloaded: the pool's threads may be inside this code until the process ends.
_libraries: list[llvm.ResourceTracker] = []
# A link that fails or is interrupted uses up its name too.
_library_numbers = itertools.count()

# A function's name, the key of its object in the cache, and the same of each routine that it calls.
Linkage: TypeAlias = tuple[str, str, Mapping[str, "Linkage"]]
_linkages: dict[int, Linkage] = {}  # by address
_addresses: dict[str, int] = {}  # by key


def emit_object(code: Code) -> bytes:
    with lock:
        machine = _machine(code.target)
        module = llvm.parse_assembly(code.text)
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
    entry = CacheEntry.of("kernels", code.target.triple, code.target.cpu, code.text)
    if (kept := entry.read()) is not None:
        return _link(code.name, entry, bytes(kept), imports or {})
    made = emit_object(code)
    entry.write(made)
    return _link(code.name, entry, made, imports or {})


def linkage_of(address: int) -> Linkage:
    """What `load_again` needs, in any process, to load the function at `address`."""
    return _linkages[address]


def load_again(linkage: Linkage) -> int | None:
    """The function's address, or None if the cache no longer has all of its objects."""
    name, key, called = linkage
    if key in _addresses:
        return _addresses[key]
    imports = {}
    for routine, its_linkage in called.items():
        if (address := load_again(its_linkage)) is None:
            return None
        imports[routine] = address
    entry = CacheEntry.named("kernels", key)
    return None if (kept := entry.read()) is None else _link(name, entry, bytes(kept), imports)


def _link(name: str, entry: CacheEntry, image: bytes, imports: Mapping[str, int]) -> int:
    with lock:
        # ORC, unlike MCJIT, raises on a bad object or a missing symbol instead of crashing.
        library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for routine, address in {**_c_maths(), **imports}.items():
            library.import_symbol(routine, address)
        loaded = library.export_symbol(name).link(_engine(), f"library{next(_library_numbers)}")
        _libraries.append(loaded)
        called = {routine: _linkages[address] for routine, address in imports.items()}
        _linkages[loaded[name]] = name, entry.key, called
        _addresses[entry.key] = loaded[name]
        return loaded[name]


@cache
def _c_maths() -> dict[str, int]:
    names = [*(name for name, function in FUNCTIONS.items() if function.is_in_c), "pow", "fmod"]
    return c_functions(name + suffix for name in names for suffix in ("", "f"))


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def _machine(target: Target) -> llvm.TargetMachine:
    _initialise()
    # Without JITLink, code and its constants may land any distance apart.
    near, far = {"reloc": "pic", "codemodel": "small"}, {"reloc": "static", "jit": True}
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, opt=2, **near if _HAS_JIT_LINK else far
    )


@cache
def _engine() -> llvm.LLJIT:
    _initialise()
    return llvm.create_lljit_compiler(use_jit_link=_HAS_JIT_LINK)
