"""For each entry, sets the engines up, then times them in interleaved rounds."""

import datetime
import platform
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import llvmlite.binding as llvm

from tilecast.bench.case import BenchCase
from tilecast.bench.contest import Contest, Show
from tilecast.bench.generation.contest import GenerationContest
from tilecast.bench.generation_workload import GenerationWorkload
from tilecast.bench.results import FORMAT, Entry, Results
from tilecast.bench.settings import Settings

_GFLOPS_A_THREAD = 60  # typical of a core, until an entry of the family has been measured


def new_results(settings: Settings) -> Results:
    began = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    machine = f"{llvm.get_host_cpu_name()} {platform.machine()} {platform.system()}"
    if settings.device == "cuda":
        import torch

        machine = f"{torch.cuda.get_device_name()}, {machine}"
    tolerances = {it: settings.tolerance_at(it) for it in ("float32", *settings.precisions)}
    return Results(
        FORMAT, began, machine, settings.device, settings.threads, tolerances, [], settings.jobs
    )


def reason_to_skip(case: BenchCase, settings: Settings, done: Sequence[Entry] = ()) -> str:
    gflop = case.gflop if case.gflop and settings.device == "cpu" else 0
    each = gflop / (_GFLOPS_A_THREAD * settings.threads)  # seconds for a sample
    for entry in done:
        if entry.family == case.family and entry.finished:
            each = entry.finished[0].median / entry.batch
    if settings.longest_call is None or each * case.batch <= settings.longest_call:
        return ""
    return f"estimated at {each * case.batch:,.0f} s a call; --all runs it"


def run_cases(
    cases: Sequence[BenchCase], settings: Settings, done: Sequence[Entry], show: Show
) -> Generator[Entry, None, None]:
    """Set all the entries up, then time each alone. A failure is noted, and the rest goes on."""
    with ExitStack() as stack:
        contests = [stack.enter_context(_contest(case, settings, done, show)) for case in cases]
        _do_all([it.prepare for it in contests], settings.jobs, contests)
        _do_all([task for it in contests for task in it.set_ups()], settings.jobs, contests)
        for contest in contests:
            with contest:
                contest.time()
            yield contest.entry


def _contest(case: BenchCase, settings: Settings, done: Sequence[Entry], show: Show) -> Contest:
    kind = GenerationContest if isinstance(case.inputs, GenerationWorkload) else Contest
    contest = kind(case, settings, show)
    contest.entry.skipped = reason_to_skip(case, settings, done)
    return contest


def _do_all(tasks: Sequence[Callable[[], None]], jobs: int, contests: Sequence[Contest]) -> None:
    """The threads only wait, each for a process."""
    with ThreadPoolExecutor(jobs) as threads:
        try:
            for outcome in [threads.submit(it) for it in tasks]:
                outcome.result()
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            for contest in contests:
                contest.abandon()
            raise
