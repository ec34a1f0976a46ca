"""Time a model on tilecast and on other runtimes."""

import argparse
from dataclasses import replace

from rich.text import Text

from tilecast.bench.contestant import Entry
from tilecast.bench.engines import ENGINES
from tilecast.bench.report import print_report
from tilecast.bench.runner import run_benchmark
from tilecast.cli.common import add_threads, console, count
from tilecast.cli.workload import add_workload, workload_of
from tilecast.errors import Error, OptionError
from tilecast.options import PRECISIONS
from tilecast.runtime.machine import usable_cores

_PEERS = [name for name in ENGINES if name != "tilecast"]
_FLOAT32_TOLERANCE = 1e-4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workload(parser)
    parser.add_argument(
        "--precision", action="append", choices=PRECISIONS, help="may be repeated; default: float32"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=1e-3,
        help="the error allowed at 16bit; default: %(default)s",
    )
    parser.add_argument(
        "--skip-padding", action="store_true", help="also times peers on input trimmed by hand"
    )
    parser.add_argument(
        "--peer", action="append", choices=_PEERS, help="may be repeated; default: all"
    )
    parser.add_argument("--rounds", type=count, default=10)
    add_threads(parser)


def run(options: argparse.Namespace) -> None:
    entries = _entries(options)
    with console(stderr=True).status("") as status:
        results = run_benchmark(entries, options.rounds, lambda it: status.update(Text(it)))
    report = console()
    report.print(f"{options.model}, batch {options.batch}, {entries[0].threads} threads")
    print_report(results, {"float32": _FLOAT32_TOLERANCE, "16bit": options.tolerance}, report)
    if any(result.failure and result.entry.engine == "tilecast" for result in results):
        raise Error("tilecast did not finish the benchmark")


def _entries(options: argparse.Namespace) -> list[Entry]:
    workload, threads = workload_of(options), options.threads or usable_cores()
    if options.skip_padding and workload.question is None:
        raise OptionError(
            "random tokens have no padding to skip", fix="give --question and --context"
        )
    precisions = list(dict.fromkeys(options.precision or ["float32"]))
    entries = [Entry("tilecast", workload, threads, it, options.skip_padding) for it in precisions]
    for trimmed in (False, True) if options.skip_padding else (False,):
        for peer in dict.fromkeys(options.peer or _PEERS):
            modes = (
                ("float32", *ENGINES[peer].coarser_modes) if "16bit" in precisions else ("float32",)
            )
            entries += [
                Entry(peer, replace(workload, trimmed=trimmed), threads, it) for it in modes
            ]
    return entries
