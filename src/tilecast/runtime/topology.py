"""Which of the CPUs that a process may use are whole, fast cores."""

import ctypes
from functools import cache
from pathlib import Path

# Of the strongest CPU's capacity: enough to keep Arm's middle cores, and drop its little ones.
_LEAST_CAPACITY = 0.75


@cache
def fast_cores(cpus: frozenset[int], devices: Path) -> int | None:
    """The number of performance cores among `cpus`, by Linux's /sys/devices. None if it is hidden.

    Threads get equal shares of a kernel, so all would wait for one on an efficiency core. Two
    hyperthreads share their core's multipliers, and gain nothing.
    """

    def attribute(cpu: int, name: str) -> str:
        return read_attribute(devices / f"system/cpu/cpu{cpu}" / name)

    # Intel's hybrid CPUs list their performance cores; Arm's give each core a capacity.
    cpus = cpus & _cpu_list(read_attribute(devices / "cpu_core/cpus")) or cpus
    capacities = {cpu: int(attribute(cpu, "cpu_capacity") or 0) for cpu in cpus}
    least = _LEAST_CAPACITY * max(capacities.values())
    fast = (cpu for cpu, capacity in capacities.items() if capacity >= least)
    cores = {attribute(cpu, "topology/thread_siblings_list") for cpu in fast}
    return None if "" in cores else len(cores)


def fast_cores_on_macos() -> int | None:
    """The number of cores at the highest performance level. None before macOS 12."""
    return read_sysctl("hw.perflevel0.physicalcpu") or None


def read_sysctl(name: str) -> int:
    """An integer that macOS keeps, or 0 if this release has none of that name."""
    value = ctypes.c_int()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    answer = ctypes.pointer(value), ctypes.pointer(size)
    ctypes.CDLL(None).sysctlbyname(name.encode(), *answer, None, ctypes.c_size_t(0))
    return value.value


def read_attribute(path: Path) -> str:
    """The text of a file in /sys or /proc, which is empty if this system has no such file."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _cpu_list(text: str) -> frozenset[int]:
    """Parses the kernel's list format, as in 0-3,8."""
    spans = (it.split("-") for it in text.split(",") if it)
    return frozenset(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))
