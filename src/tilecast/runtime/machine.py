"""What this process may use of the machine, within its affinity and its control group."""

import math
import os
from pathlib import Path

import platformdirs
import psutil

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Physical cores: two threads on one core share its multipliers, and gain nothing."""
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    limits = [allowed, psutil.cpu_count(logical=False)]
    for group in _control_groups():
        match _words(group / "cpu.max"):
            case [quota, period] if quota != "max":
                limits.append(math.ceil(int(quota) / int(period)))
    return min((limit for limit in limits if limit), default=1)


def available_memory() -> int:
    available = psutil.virtual_memory().available
    for group in _control_groups():
        match _words(group / "memory.max"), _words(group / "memory.stat"):
            case [limit], ["anon", used, *_] if limit != "max":
                available = min(available, int(limit) - int(used))
    return available


def cache_folder() -> Path:
    return Path(os.environ.get("TILECAST_CACHE") or platformdirs.user_cache_dir("tilecast"))


def _control_groups() -> list[Path]:
    """Our own and those above it, any of which may set a limit."""
    own = next((it for it in _words(_MEMBERSHIP) if it.startswith("0::/")), "")
    path = Path(own.removeprefix("0::/"))
    return [_CGROUP / it for it in (path, *path.parents)]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
