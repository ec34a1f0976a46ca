"""What this process may use of the machine, within its affinity and its control group."""

import math
import os
from pathlib import Path

import platformdirs
import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Physical cores: two threads on one core share its multipliers, and gain nothing."""
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    limits = [allowed, psutil.cpu_count(logical=False)]
    match _cgroup_words("cpu.max"):
        case [quota, period] if quota != "max":
            limits.append(math.ceil(int(quota) / int(period)))
    return min((limit for limit in limits if limit), default=1)


def available_memory() -> int:
    available = psutil.virtual_memory().available
    match _cgroup_words("memory.max"), _cgroup_words("memory.stat"):
        case [limit], ["anon", used, *_] if limit != "max":
            return min(available, int(limit) - int(used))
    return available


def cache_folder() -> Path:
    return Path(os.environ.get("TILECAST_CACHE") or platformdirs.user_cache_dir("tilecast"))


def _cgroup_words(name: str) -> list[str]:
    try:
        return (_CGROUP / name).read_text().split()
    except OSError:
        return []
