"""What this process may use of the machine, within its affinity and its control groups."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import platformdirs
import psutil

from tilecast.runtime.affinity import allowed_cpus
from tilecast.runtime.topology import fast_cores, fast_cores_on_macos, read_attribute

_CGROUP = Path("/sys/fs/cgroup")
_DEVICES = Path("/sys/devices")
_MEMBERSHIP = Path("/proc/self/cgroup")
# The counters of memory.stat, in cgroup v2 and v1, for what the kernel cannot drop to make room.
_UNRECLAIMABLE = "anon", "shmem"
_UNRECLAIMABLE_V1 = "total_rss", "total_shmem"


def usable_cores() -> int:
    """The number of physical performance cores that the process may keep busy."""
    cpus = allowed_cpus()
    cores = fast_cores_on_macos() if sys.platform == "darwin" else fast_cores(cpus, _DEVICES)
    return min(len(cpus), cores or psutil.cpu_count(logical=False) or len(cpus), *_cpu_quotas())


def available_memory() -> int:
    """The bytes that can be filled before the system, or a control group, runs out."""
    return max(min([psutil.virtual_memory().available, *_memory_headroom()]), 0)


def cache_folder() -> Path:
    return Path(os.environ.get("TILECAST_CACHE") or platformdirs.user_cache_dir("tilecast"))


def _cpu_quotas() -> Iterator[int]:
    """In CPUs, rounded up. No limit is "max" in cgroup v2, and -1 in v1."""
    for group in _control_groups("cpu"):
        v1 = (read_attribute(group / f"cpu.cfs_{it}_us") for it in ("quota", "period"))
        quota, period = read_attribute(group / "cpu.max").split() or v1
        if quota.isdecimal() and period.isdecimal():
            yield math.ceil(int(quota) / int(period))


def _memory_headroom() -> Iterator[int]:
    for group in _control_groups("memory"):
        words = read_attribute(group / "memory.stat").split()
        counters = dict(zip(words[::2], words[1::2], strict=False))
        if limit := read_attribute(group / "memory.max"):
            used = _UNRECLAIMABLE
        else:  # the hierarchical limit includes those of groups that a container cannot see
            own_limit = read_attribute(group / "memory.limit_in_bytes")
            limit, used = counters.get("hierarchical_memory_limit", own_limit), _UNRECLAIMABLE_V1
        if limit.isdecimal():
            yield int(limit) - sum(int(counters.get(it, 0)) for it in used)


def _control_groups(controller: str) -> list[Path]:
    """The folders of our own group and of those above it, any of which may set a limit."""
    mount, path = _membership(controller)
    names = [part for part in PurePosixPath(path).parts[1:] if part != ".."]
    # A container may be told the host's path, and have only the end of it mounted.
    while names and not os.path.isdir(mount.joinpath(*names)):
        del names[0]
    return [mount.joinpath(*names[:depth]) for depth in range(len(names) + 1)]


def _membership(controller: str) -> tuple[Path, str]:
    """Where the controller's hierarchy is mounted, and our path in it."""
    entries = (line.split(":", 2) for line in read_attribute(_MEMBERSHIP).split("\n") if line)
    paths = {controllers: path for _, controllers, path in entries}
    for controllers, path in paths.items():
        if controller in controllers.split(","):  # v1, where cpu may share a mount with cpuacct
            shared = _CGROUP / controllers
            return shared if os.path.isdir(shared) else _CGROUP / controller, path
    return _CGROUP, paths.get("", "/")
