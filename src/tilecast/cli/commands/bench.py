"""Time a model, or a suite of them, on tilecast and on other runtimes."""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.status import Status
from rich.table import Table
from rich.text import Text

from tilecast.bench import page
from tilecast.bench.baseline import has_regressed, require_comparable
from tilecast.bench.case import BenchCase, select
from tilecast.bench.engines import LLAMA_CPP, PEERS
from tilecast.bench.generation_workload import GenerationWorkload
from tilecast.bench.onnx_file import OnnxFile
from tilecast.bench.report import print_entry
from tilecast.bench.results import QUANTISED, Entry, Results
from tilecast.bench.runner import new_results, reason_to_skip, run_cases
from tilecast.bench.samples import Samples
from tilecast.bench.settings import Settings
from tilecast.bench.suite import BUILT_IN, read_suite
from tilecast.cli import workload
from tilecast.cli.flags import amount, count, refuse_flags
from tilecast.cli.models import STABLEHLO_SUFFIXES
from tilecast.cli.output import console, note, require_writable
from tilecast.errors import Error, FileError, OptionError
from tilecast.frontends.onnx.sources import is_onnx
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.options import PRECISIONS

_DEFAULT_MODEL = "google-bert/bert-large-cased-whole-word-masking-finetuned-squad"
_LONGEST_CALL = 60  # seconds
_HUB_FLAGS = "--generate", "--real-inputs", "--text", "--images", "--calibration", "--from-onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = (
        "a Hugging Face model's name or folder, a config.json for random weights, or an ONNX file"
    )
    parser.add_argument("model", nargs="?", metavar="MODEL", help=f"{kinds}; default: BERT-large")
    add = workload.add_workload(parser).add_argument
    add("--batch", type=count, action="append", metavar="N", help="may be repeated; default: 1")
    add("--input", action="append", default=[], metavar="[NAME=]TENSOR", help="for an ONNX file")
    add("--generate", type=count, metavar="N", help="decode N tokens after a prompt of --length")
    real = "real text or photographs; default: at 8 bits or fewer, and for --generate"
    add("--real-inputs", action=argparse.BooleanOptionalAction, help=real)
    add("--text", type=Path, metavar="FILE", help="default: Python's language reference")
    add("--images", type=Path, metavar="FOLDER", help="default: scikit-image's photographs")

    add = parser.add_argument_group("a suite, in place of MODEL; --batch filters it").add_argument
    add("--suite", nargs="?", type=Path, const=BUILT_IN, metavar="FILE", help="default: built in")
    add("--list", action="store_true", help="show the entries, and run none")
    add("--name", action="append", default=[], help="a name, or the start of a word in one")
    add("--tag", action="append", default=[], help="entries must have every tag given")
    add("--all", action="store_true", help=f"also those estimated above {_LONGEST_CALL} s a call")
    add("--from-pytorch", action="store_true", help="also from PyTorch, or through `generate`")

    add = parser.add_argument_group("engines").add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")
    add("--from-onnx", action="store_true", help="also time tilecast on the peers' ONNX export")
    add("--precision", action="append", choices=PRECISIONS, help="may be repeated")
    add("--skip-padding", action="store_true", help="also times peers on input trimmed by hand")
    add("--threads", type=count, metavar="N", help="default: the cores that may be used")
    peers = [*PEERS, LLAMA_CPP, "none"]
    add("--peer", action="append", choices=peers, metavar="NAME", help=", ".join(peers))
    modes = "float32", "bfloat16", "tf32", "int8", "int8-dynamic", "Q8_0", "Q4_0"
    add("--peer-precision", action="append", choices=modes, help="default: all that may compete")
    add(
        "--calibration",
        type=count,
        default=64,
        metavar="N",
        help="int8 peers' samples; default: 64",
    )
    add("--llama-cpp", type=Path, metavar="FOLDER", help="the programs of a native build")
    add("--sub-batch", type=count, default=8, metavar="N", help="of a sorted peer; default: 8")
    add("--tolerance", type=amount, metavar="ERROR", help="the error allowed below float32")
    add("--rounds", type=count, default=10, metavar="N", help="default: 10")
    add("--memory", type=amount, metavar="GB", help="stop an engine that takes more")
    add("--jobs", type=count, default=1, metavar="N", help="engines to set up at once; default: 1")
    add("--keep", type=Path, metavar="FOLDER", help="reuse what engines compiled in earlier runs")

    add = parser.add_argument_group("results").add_argument
    add("--results", type=Path, metavar="FILE", help="JSON; default for a suite: bench-TIME.json")
    add("--report", type=Path, metavar="FILE", help="HTML, with plots")
    add("--baseline", type=Path, metavar="FILE", help="earlier results, to flag regressions")
    add("--show", type=Path, metavar="FILE", help="report on saved results, and run nothing")


def run(options: argparse.Namespace) -> None:
    if options.show:
        _show(options)
    elif options.list:
        _list(_suite(options), _settings(options))
    else:
        _measure(options)


def _measure(options: argparse.Namespace) -> None:
    settings, is_suite = _settings(options), _is_suite(options)
    cases = _suite(options) if is_suite else _models(options)
    if options.skip_padding and not any(case.padding_removed_by_hand for case in cases):
        fix = "give --question and --context, or --shortest, or a suite with a mask"
        raise OptionError("these inputs have no padding to skip", fix=fix)
    if is_suite and not options.results:
        options.results = Path(time.strftime("bench-%Y%m%d-%H%M%S.json"))
    _check_outputs(options)
    settings.require_device()
    results = new_results(settings)
    baseline = _baseline(options, results)
    for entry in _measured(cases, settings, results):
        if entry.failure and len(cases) == 1 and not is_suite:
            raise Error(entry.failure)
        _save(results, baseline, options)
        _print(len(results.entries) - 1, results, baseline)
    _conclude(results, baseline, options)


def _show(options: argparse.Namespace) -> None:
    others = vars(options).keys() - {"command", "default_of", "model", "show", "baseline", "report"}
    flags = sorted(f"--{name.replace('_', '-')}" for name in others)
    refuse_flags(options, flags, "a run; --show takes --report and --baseline")
    if options.model:
        raise OptionError("--show takes no model")
    _check_outputs(options)
    results = Results.read(options.show)
    baseline = _baseline(options, results)
    _save(results, baseline, options)
    for number in range(len(results.entries)):
        _print(number, results, baseline)
    _conclude(results, baseline, options)


def _is_suite(options: argparse.Namespace) -> bool:
    return any((options.suite, options.list, options.name, options.tag, options.all))


def _settings(options: argparse.Namespace) -> Settings:
    if not options.generate:
        refuse_flags(options, ["--llama-cpp"], "--generate")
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
        longest_call=_LONGEST_CALL if _is_suite(options) and not options.all else None,
        most_bytes=options.memory and options.memory * 1e9,
        keep=options.keep and options.keep.absolute(),
        jobs=options.jobs,
        peer_precisions=options.peer_precision,
        from_onnx=options.from_onnx,
        calibration=options.calibration,
        llama_cpp=options.llama_cpp and options.llama_cpp.absolute(),
    )


def _suite(options: argparse.Namespace) -> list[BenchCase]:
    if options.model is not None:
        raise OptionError("a suite takes no model", fix="choose its entries with --name")
    flags = "--input", *workload.FLAGS, *_HUB_FLAGS
    refuse_flags(options, flags, "one model; a suite has its own inputs")
    cases = read_suite(options.suite or BUILT_IN)
    return select(cases, options.name, options.tag, options.batch or ())


def _models(options: argparse.Namespace) -> list[BenchCase]:
    if not options.generate:
        refuse_flags(options, ["--from-pytorch"], "a suite, or --generate")
    model = _DEFAULT_MODEL if options.model is None else options.model
    if model.endswith((".tcast", *STABLEHLO_SUFFIXES)):
        fix = "name a StableHLO file in a --suite, or time one file with `tilecast profile`"
        raise OptionError(f"{model} is not a Hugging Face model", fix=fix)
    batches = dict.fromkeys(options.batch or [1])
    if is_onnx(model):
        refuse_flags(options, _HUB_FLAGS, "a Hugging Face model")
        types = OnnxFile(Path(model)).input_types()
        loads = (workload.onnx_workload_of(types, batch, options) for batch in batches)
        return [BenchCase.of_onnx(model, inputs) for inputs in loads]
    refuse_flags(options, ["--input"], "an ONNX file")
    samples = _samples(model, options)
    if options.generate:
        flags = "--batch", "--shortest", "--question", "--context", "--device", "--calibration"
        refuse_flags(options, [*flags, "--from-onnx"], "a forward pass, and not for --generate")
        work = GenerationWorkload(model, options.length, options.generate, samples)
        return [BenchCase.of_generation(work)]
    passes = (workload.workload_of(model, batch, options) for batch in batches)
    return [BenchCase.of(replace(work, samples=samples)) for work in passes]


def _samples(model: str, options: argparse.Namespace) -> Samples | None:
    """A config has no tokenizer or processor, and its weights are noise themselves."""
    if model.endswith(".json"):
        if options.real_inputs or options.text or options.images:
            raise OptionError("a config takes no real inputs", fix="name a model with weights")
        return None
    if options.real_inputs is False:
        refuse_flags(options, ["--text", "--images"], "real inputs")
        return None
    is_quantised = set(options.precision or ()) & set(QUANTISED)
    if options.real_inputs or options.text or options.images or options.generate or is_quantised:
        return Samples(options.text, options.images)
    return None


def _list(cases: Sequence[BenchCase], settings: Settings) -> None:
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(no_wrap=True)
    for case in cases:
        reason = reason_to_skip(case, settings)
        table.add_row(case.name, " ".join(case.tags), reason and f"skipped: {reason}")
    console().print(table)


def _check_outputs(options: argparse.Namespace) -> None:
    """Before the work. No file is touched until there is a result to put in it."""
    flag_of: dict[str, str] = {}
    for flag in ("suite", "show", "baseline", "results", "report"):
        if (path := getattr(options, flag)) is None:
            continue
        first = flag_of.setdefault(os.path.realpath(path), flag)  # `resolve` raises on a loop
        if flag in ("results", "report"):
            require_writable(path)
            if first != flag:
                raise OptionError(f"--{flag} would overwrite the file of --{first}")
    if options.report:
        page.require_packages()
    try:
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder: {error.strerror}", at=options.keep) from None


def _measured(cases: Sequence[BenchCase], settings: Settings, results: Results) -> Iterator[Entry]:
    """One job takes an entry at a time, so that only its engines are in memory."""
    for group in [cases] if settings.jobs > 1 else ([case] for case in cases):
        status = console(stderr=True).status("")
        entries = run_cases(group, settings, results.entries, partial(_show_progress, status))
        with closing(entries):
            for _ in group:
                with status:
                    results.entries.append(next(entries))
                yield results.entries[-1]


def _show_progress(status: Status, doing: str) -> None:
    status.update(Text(doing))


def _baseline(options: argparse.Namespace, results: Results) -> Results | None:
    if options.baseline is None:
        return None
    baseline = Results.read(options.baseline)
    require_comparable(baseline, results)
    return baseline


def _save(results: Results, baseline: Results | None, options: argparse.Namespace) -> None:
    if options.results:
        results.save(options.results)
    if options.report:
        page.write_page(results, baseline, options.report)


def _print(number: int, results: Results, baseline: Results | None) -> None:
    """Blank lines set tables apart, and not entries that take one line."""
    entry = results.entries[number]
    if number and (entry.runs or results.entries[number - 1].runs):
        print()
    print_entry(entry, results, baseline, console())


def _conclude(results: Results, baseline: Results | None, options: argparse.Namespace) -> None:
    for path in filter(None, (options.results, options.report)):
        note(f"Wrote {path}")
    faults = {
        "failed": sum(not results.has_passed(entry) for entry in results.entries),
        "regressed": sum(has_regressed(baseline, entry) for entry in results.entries),
    }
    if counts := [f"{number} {fault}" for fault, number in faults.items() if number]:
        raise Error(f"{' and '.join(counts)}, of {len(results.entries)} in the benchmark")
