"""Time a model on tilecast and on other runtimes."""

import argparse

from rich.text import Text

from tilecast.bench.engines import ENGINES
from tilecast.bench.report import print_report
from tilecast.bench.runner import run_benchmark
from tilecast.bench.workload import Workload
from tilecast.cli.common import add_threads, console, count
from tilecast.errors import Error
from tilecast.hub.question_answering import WINDOW
from tilecast.runtime.machine import usable_cores

_DEFAULT_MODEL = "google-bert/bert-large-cased-whole-word-masking-finetuned-squad"
_PEERS = [name for name in ENGINES if name != "tilecast"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default=_DEFAULT_MODEL, help="default: %(default)s")
    parser.add_argument(
        "--question", help="padded to --length; default: random tokens, none masked"
    )
    parser.add_argument("--context")
    parser.add_argument("--batch", type=count, default=1)
    parser.add_argument("--length", type=count, default=WINDOW, help="tokens; default: %(default)s")
    parser.add_argument("--rounds", type=count, default=10)
    parser.add_argument(
        "--peer", action="append", choices=_PEERS, help="may be repeated; default: all"
    )
    add_threads(parser)


def run(options: argparse.Namespace) -> None:
    workload = Workload(
        options.model, options.batch, options.length, options.question, options.context
    )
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
