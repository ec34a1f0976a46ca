"""CPU affinity as it was before OpenMP bound a thread.

Under OMP_PROC_BIND, importing torch binds the importing thread to OpenMP's first place, often one
CPU, and every thread that it starts inherits that. The places together are what the process had.
"""

import ctypes
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread

from tilecast.runtime.concurrency import run_to_the_end
from tilecast.runtime.topology import read_attribute

_BINDING_VARIABLES = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"
_MAPS = Path("/proc/self/maps")
_OPENMP_LIBRARY = re.compile(r" (/.*/lib(?:gomp|iomp5|omp)\b[^/\n]*)$", re.MULTILINE)


def allowed_cpus() -> frozenset[int]:
    """The CPUs of the process: those of its main thread, if OpenMP had not bound it."""
    if not hasattr(os, "sched_getaffinity"):
        return frozenset(range(os.cpu_count() or 1))
    return _before_binding(frozenset(os.sched_getaffinity(os.getpid())))


def unbind(thread: Thread) -> None:
    """Free a thread that this one has started of the binding that it inherited from OpenMP."""
    if hasattr(os, "sched_setaffinity") and thread.native_id:
        inherited = frozenset(os.sched_getaffinity(0))
        if (cpus := _before_binding(inherited)) != inherited:
            with suppress(OSError):  # a sandbox may forbid it, which only costs time
                os.sched_setaffinity(thread.native_id, cpus)


def _before_binding(cpus: frozenset[int]) -> frozenset[int]:
    if not any(map(os.environ.get, _BINDING_VARIABLES)):
        return cpus
    # Packages bring their own copies of OpenMP. Only the first to load saw every CPU.
    loaded = map(_places, {*_OPENMP_LIBRARY.findall(read_attribute(_MAPS))})
    return cpus.union(*(place for places in loaded if places[:1] == [cpus] for place in places))


@cache
def _places(library: str) -> list[frozenset[int]]:
    def ask() -> list[frozenset[int]]:
        openmp, places = ctypes.CDLL(library, os.RTLD_NOLOAD), []
        for place in range(openmp.omp_get_num_places()):
            cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, cpus)
            places.append(frozenset(cpus))
        return places

    try:
        return run_to_the_end(ask)  # on a spare thread, since LLVM's OpenMP binds the one that asks
    except (OSError, AttributeError):  # not loaded as a library, or older than OpenMP 4.5
        return []
