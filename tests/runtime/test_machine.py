"""The cores and the memory of a process, on made-up /sys and /proc trees."""

import ctypes
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from tilecast.runtime import affinity, machine

GIB = 1 << 30
NO_V1_LIMIT = 9223372036854771712
V1_MEMBERSHIP = "5:cpuset:/\n4:memory:{0}\n3:cpu,cpuacct:{0}\n1:name=systemd:/other\n0::/other"


class Host:
    """32 cores and 64 GiB. CPUs n and n + 32 are the hyperthreads of one core."""

    def __init__(self, root, monkeypatch):
        self.root, self.allowed = root, range(64)
        monkeypatch.setattr(machine, "_CGROUP", root / "cgroup")
        monkeypatch.setattr(machine, "_DEVICES", root / "devices")
        monkeypatch.setattr(machine, "_MEMBERSHIP", root / "membership")
        monkeypatch.setattr(affinity, "_MAPS", root / "maps")
        monkeypatch.setattr(sys, "platform", "linux")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {*self.allowed}, raising=False)
        monkeypatch.setattr(psutil, "cpu_count", lambda logical: 64 if logical else 32)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GIB))

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(f"{text}\n")

    def describe_cpus(self, attribute, values):
        for cpu, value in enumerate(values):
            self.write(f"devices/system/cpu/cpu{cpu}/{attribute}", value)

    def describe_cores(self, siblings=tuple(f"{it % 32},{it % 32 + 32}" for it in range(64))):
        self.describe_cpus("topology/thread_siblings_list", siblings)

    def limit_v1(self, group, quota, memory, cpu_mount="cpu,cpuacct"):
        self.write(f"cgroup/{cpu_mount}/{group}/cpu.cfs_quota_us", quota)
        self.write(f"cgroup/{cpu_mount}/{group}/cpu.cfs_period_us", 100_000)
        self.write(f"cgroup/memory/{group}/memory.limit_in_bytes", memory)
        counters = "cache 9000\nrss 1\ntotal_cache 9000\ntotal_rss 700\ntotal_shmem 300"
        self.write(f"cgroup/memory/{group}/memory.stat", counters)


@pytest.fixture
def host(tmp_path, monkeypatch):
    return Host(tmp_path, monkeypatch)


def limits():
    return machine.usable_cores(), machine.available_memory()


def test_a_system_that_shows_nothing(host):
    assert limits() == (32, 64 * GIB)


@pytest.mark.parametrize(
    ("ours", "mounted", "limited"),
    [
        ("/docker/abc", "docker/abc", "docker/abc"),  # as the host sees it
        ("/pods/a pod/x:y", "pods/a pod/x:y", "pods/a pod"),
        ("/docker/abc", "", ""),  # as a container does
        ("/docker/abc/worker", "worker", "worker"),
        ("/", "", ""),  # with a cgroup namespace
    ],
)
@pytest.mark.parametrize("cpu_mount", ["cpu,cpuacct", "cpu"])
@pytest.mark.posix
def test_cgroup_v1(host, ours, mounted, limited, cpu_mount):
    host.write("membership", V1_MEMBERSHIP.format(ours))
    for group in ("", mounted):
        host.limit_v1(group, -1, NO_V1_LIMIT, cpu_mount)
    assert limits() == (32, 64 * GIB)
    host.limit_v1(limited, 200_000, GIB, cpu_mount)
    assert limits() == (2, GIB - 1000)


def test_a_v1_limit_above_what_a_container_sees(host):
    host.write("membership", V1_MEMBERSHIP.format("/task/container"))
    host.limit_v1("", -1, NO_V1_LIMIT)
    host.write("cgroup/memory/memory.stat", f"hierarchical_memory_limit {GIB}\ntotal_rss 24")
    assert limits() == (32, GIB - 24)


@pytest.mark.parametrize(
    ("quota", "memory", "expected"),
    [("max", "max", (32, 64 * GIB)), (250_000, GIB, (3, GIB - 1000)), (1000, 999, (1, 0))],
)
def test_cgroup_v2(host, quota, memory, expected):
    host.write("membership", "0::/ours")
    host.write("cgroup/ours/cpu.max", f"{quota} 100000")
    host.write("cgroup/ours/memory.max", memory)
    host.write("cgroup/ours/memory.stat", "file 9000\nanon 700\nshmem 300")
    assert limits() == expected


@pytest.mark.parametrize(
    ("cpuset", "cores"), [(range(64), 32), ({0, 1, 32, 33}, 2), ({0, 1, 2, 3}, 4), ({5, 37}, 1)]
)
def test_hyperthreads_in_a_cpuset_are_not_cores(host, cpuset, cores):
    host.describe_cores()
    host.allowed = cpuset
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(("cpuset", "cores"), [(range(20), 6), (range(10, 20), 1), ({12, 13}, 2)])
def test_intel_efficiency_cores_count_only_where_there_are_no_others(host, cpuset, cores):
    host.describe_cores([*(f"{it & ~1}-{it | 1}" for it in range(12)), *range(12, 20)])
    host.write("devices/cpu_core/cpus", "0-11")
    host.write("devices/cpu_atom/cpus", "12-19")
    host.allowed = cpuset
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(("cpuset", "cores"), [(range(8), 4), (range(3), 3)])
def test_arm_little_cores_count_only_where_there_are_no_others(host, cpuset, cores):
    host.describe_cores(range(8))
    host.describe_cpus("cpu_capacity", [400] * 4 + [870] * 3 + [1024])
    host.allowed = cpuset
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(("answer", "cores"), [(6, 6), (0, 32)])
def test_macos_counts_its_performance_cores(host, monkeypatch, answer, cores):
    def sysctlbyname(name, value, *_):
        assert name == b"hw.perflevel0.physicalcpu"
        value[0] = answer

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(("bound_to", "cores"), [({4, 36}, 3), ({5, 37}, 1), ({4, 5}, 2)])
def test_only_openmps_own_binding_is_seen_through(host, monkeypatch, bound_to, cores):
    places = {
        "/a b/libgomp-a34b3233.so.1": [{4, 36}, {5, 37}, {6, 38}],
        "/torch/lib/libgomp.so.1": [{4, 36}],
    }
    libraries = [*places, "/lib/libomptarget.so"]
    host.write("maps", "\n".join(f"7f00-7f10 r-xp 00000000 fe:00 12   {it}" for it in libraries))
    monkeypatch.setattr(affinity, "_places", places.__getitem__)
    monkeypatch.setenv("OMP_PROC_BIND", "close")
    host.describe_cores()
    host.allowed = bound_to
    assert machine.usable_cores() == cores


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_the_pool_is_not_bound_with_the_thread_that_loads_openmp():
    loaded = affinity._OPENMP_LIBRARY.findall(affinity._MAPS.read_text())
    if not (libraries := [it for it in loaded if "gomp" in it]):
        pytest.skip("needs a torch with GNU OpenMP")
    script = """
import ctypes, os, sys, threading, numpy as np, tilecast as tc
from tilecast.runtime.machine import usable_cores
cpus, cores = os.sched_getaffinity(0), usable_cores()
ctypes.CDLL(sys.argv[1])  # as importing torch does
graph = tc.Graph()
graph.output("y", tc.ops.relu(graph.input("x", [512, 512])))
tc.compile(graph, threads=2)(np.ones((512, 512), "float32"))
(worker,) = (it for it in threading.enumerate() if it.name == "tilecast-1")
assert (usable_cores(), os.sched_getaffinity(worker.native_id)) == (cores, cpus)
assert len(os.sched_getaffinity(0)) == 1
"""
    command = [sys.executable, "-c", script, libraries[0]]
    subprocess.run(command, env=os.environ | {"OMP_PROC_BIND": "close"}, check=True, timeout=120)
