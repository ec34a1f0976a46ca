"""Time a model on tilecast and on other runtimes."""

import argparse

from rich.text import Text

from tilecast.bench.engines import ENGINES
from tilecast.bench.report import print_report
from tilecast.bench.runner import run_benchmark
from tilecast.cli.common import add_threads, console, count
from tilecast.cli.workload import add_workload, workload_of
from tilecast.errors import Error
from tilecast.runtime.machine import usable_cores

_PEERS = [name for name in ENGINES if name != "tilecast"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workload(parser)
    parser.add_argument("--rounds", type=count, default=10)
    parser.add_argument(
        "--peer", action="append", choices=_PEERS, help="may be repeated; default: all"
    )
    add_threads(parser)


def run(options: argparse.Namespace) -> None:
    workload = workload_of(options)
    engines = ["tilecast", *dict.fromkeys(options.peer or _PEERS)]
    threads = options.threads or usable_cores()
    with console(stderr=True).status("") as status:
        results = run_benchmark(
            workload, engines, threads, options.rounds, lambda it: status.update(Text(it))
        )
    report = console()
    report.print(
        f"{workload.model}, batch {workload.batch}, length {workload.length}, {threads} threads"
    )
    print_report(results, report)
    if results[0].failure:
        raise Error("tilecast did not finish the benchmark")
