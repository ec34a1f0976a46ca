"""Time a model, or a suite of them, on tilecast and on other runtimes."""

import argparse
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.table import Table
from rich.text import Text

from tilecast.bench.baseline import has_regressed, require_comparable
from tilecast.bench.case import Case, select
from tilecast.bench.engines import PEERS
from tilecast.bench.page import write_page
from tilecast.bench.report import print_entry
from tilecast.bench.results import Entry, Results
from tilecast.bench.runner import new_results, reason_to_skip, run_case
from tilecast.bench.settings import Settings
from tilecast.bench.suite import BUILT_IN, read_suite
from tilecast.cli.common import add_threads, console, count
from tilecast.cli.workload import add_workload, workload_of
from tilecast.errors import Error, FileError, OptionError
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.options import PRECISIONS

_LONGEST_CALL = 60  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workload(parser, several_batches=True)

    add = parser.add_argument_group(
        "a suite, in place of a model; --batch also filters it"
    ).add_argument
    add("--suite", nargs="?", type=Path, const=BUILT_IN, metavar="FILE", help="default: built in")
    add("--list", action="store_true", help="show the entries, and run none")
    add("--name", action="append", default=[], help="a name, or the start of a word in one")
    add("--tag", action="append", default=[], help="entries must have every tag given")
    add("--all", action="store_true", help=f"also those estimated above {_LONGEST_CALL} s a call")

    add = parser.add_argument_group("contestants").add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add(
        "--precision", action="append", choices=PRECISIONS, help="may be repeated; default: float32"
    )
    add("--tolerance", type=_amount, help="the error allowed below float32; default: 1e-3 at 16bit")
    add("--skip-padding", action="store_true", help="also times peers on input trimmed by hand")
    add("--sub-batch", type=count, default=8, help="sequences in each call of a sorted peer")
    add("--peer", action="append", choices=[*PEERS, "none"], help="may be repeated")
    add("--from-pytorch", action="store_true", help="beside StableHLO, time its PyTorch model")
    add("--rounds", type=count, default=10)
    add("--memory", type=_amount, metavar="GB", help="stop an engine that takes more")
    add("--keep", type=Path, metavar="FOLDER", help="reuse what engines compiled in earlier runs")
    add_threads(parser)

    add = parser.add_argument_group("results").add_argument
    add("--results", type=Path, metavar="FILE", help="JSON; default for a suite: bench-TIME.json")
    add("--report", type=Path, metavar="FILE", help="HTML, with plots")
    add("--baseline", type=Path, metavar="FILE", help="earlier results, to flag regressions")
    add("--show", type=Path, metavar="FILE", help="report on saved results, and run nothing")


def run(options: argparse.Namespace) -> None:
    is_suite = any((options.suite, options.list, options.name, options.tag, options.all))
    settings = _settings(options, is_suite)
    cases = _suite(options) if is_suite else _models(options)
    if options.list:
        _list(cases, settings)
        return
    _check_outputs(options)
    baseline = Results.read(options.baseline) if options.baseline else None
    if options.show:
        results = Results.read(options.show)
        entries = iter(results.entries)
    else:
        settings.require_device()
        results = new_results(settings)
        if is_suite and not options.results:
            options.results = Path(time.strftime("bench-%Y%m%d-%H%M%S.json"))
        entries = _measured(cases, settings, results)
    if baseline:
        require_comparable(baseline, results)

    _save(results, baseline, options)  # a path that cannot be written is found before the work
    for number, entry in enumerate(entries):
        if number and (entry.runs or results.entries[number - 1].runs):
            print()
        if entry.failure and len(cases) == 1 and not (is_suite or options.show):
            raise Error(entry.failure)
        print_entry(entry, results, baseline, console())
        if not options.show:
            _save(results, baseline, options)
    for path in filter(None, (options.results, options.report)):
        console(stderr=True).print(f"Wrote {path}", style="dim")

    failed = sum(not results.has_passed(entry) for entry in results.entries)
    regressed = sum(has_regressed(baseline, entry) for entry in results.entries)
    if failed or regressed:
        counts = [f"{failed} failed"] * bool(failed) + [f"{regressed} regressed"] * bool(regressed)
        raise Error(f"{' and '.join(counts)}, of {len(results.entries)} in the benchmark")


def _settings(options: argparse.Namespace, is_suite: bool) -> Settings:
    return Settings(
        threads=options.threads or usable_cores(),
        device=options.device,
        precisions=options.precision or ["float32"],
        tolerance=options.tolerance,
        skip_padding=options.skip_padding,
        sub_batch=options.sub_batch,
        peers=options.peer and [it for it in options.peer if it != "none"],
        from_pytorch=options.from_pytorch,
        rounds=options.rounds,
        longest_call=_LONGEST_CALL if is_suite and not options.all else None,
        most_bytes=options.memory and options.memory * 1e9,
        keep=options.keep and options.keep.absolute(),
    )


def _suite(options: argparse.Namespace) -> list[Case]:
    for flag in ("model", "question", "context", "length", "shortest"):
        if getattr(options, flag) is not None:
            raise OptionError(f"a suite takes no {flag}", fix="choose its entries with --name")
    cases = read_suite(options.suite or BUILT_IN)
    return _with_padding(select(cases, options.name, options.tag, options.batch or ()), options)


def _models(options: argparse.Namespace) -> list[Case]:
    batches = dict.fromkeys(options.batch or [1])
    return _with_padding([Case.of(workload_of(options, batch)) for batch in batches], options)


def _with_padding(cases: list[Case], options: argparse.Namespace) -> list[Case]:
    if options.skip_padding and not any(case.padding_removed_by_hand for case in cases):
        fix = "give --question and --context, or --shortest, or a suite with a mask"
        raise OptionError("these inputs have no padding to skip", fix=fix)
    return cases


def _list(cases: Sequence[Case], settings: Settings) -> None:
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(no_wrap=True)
    for case in cases:
        reason = reason_to_skip(case, settings)
        table.add_row(case.name, " ".join(case.tags), reason and f"skipped: {reason}")
    console().print(table)


def _check_outputs(options: argparse.Namespace) -> None:
    flags = [it for it in ("suite", "show", "baseline", "results", "report") if vars(options)[it]]
    first_use = {vars(options)[flag].resolve(): flag for flag in reversed(flags)}
    for flag in {"results", "report"}.intersection(flags):
        if (other := first_use[vars(options)[flag].resolve()]) != flag:
            raise OptionError(f"--{flag} would overwrite the file of --{other}")
    try:
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder: {error.strerror}", at=options.keep) from None


def _measured(cases: Sequence[Case], settings: Settings, results: Results) -> Iterator[Entry]:
    for case in cases:
        with console(stderr=True).status("") as status:
            entry = run_case(case, settings, results.entries, lambda it: status.update(Text(it)))
        results.entries.append(entry)
        yield entry


def _save(results: Results, baseline: Results | None, options: argparse.Namespace) -> None:
    if options.results:
        results.save(options.results)
    if options.report:
        write_page(results, baseline, options.report)


def _amount(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)
