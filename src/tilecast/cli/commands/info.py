"""Show the CPU, and the tile and the threads chosen for it."""

import argparse

import llvmlite.binding as llvm

import tilecast
from tilecast.backends.cpu.targets import chosen_target, host_architecture, runnable_targets
from tilecast.cli.output import show
from tilecast.runtime.machine import available_memory, cache_folder, usable_cores
from tilecast.runtime.memory import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(options: argparse.Namespace) -> None:
    target = chosen_target()
    facts = {
        "version": f"{tilecast.__version__}, LLVM {'.'.join(map(str, llvm.llvm_version_info))}",
        "cpu": f"{llvm.get_host_cpu_name()} ({host_architecture()})",
        "tile": f"{target.name}, {target.rows} x {target.columns}",
        "can run": ", ".join(it.name for it in runnable_targets()),
        "threads": usable_cores(),
        "memory": f"{format_bytes(available_memory())} free",
        "cache": cache_folder(),
    }
    for name, fact in facts.items():
        show(f"{name:8} {fact}")
