"""For each entry, sets the engines up, then times them in interleaved rounds."""

import datetime
import platform
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite.binding as llvm

from tilecast.bench import store
from tilecast.bench.case import BenchCase, Download, ModuleFile
from tilecast.bench.contestant import Materials, Player
from tilecast.bench.engines import READS_ONNX, Engine, engine_named
from tilecast.bench.isolation import Held, Isolated
from tilecast.bench.referee import Referee
from tilecast.bench.results import FORMAT, Entry, Results, Run
from tilecast.bench.settings import Settings
from tilecast.errors import Error, ResourceError
from tilecast.extras import require_extra
from tilecast.runtime.cache import size_limit, trim

Show: TypeAlias = Callable[[str], None]

_SETTLE = 0.25  # seconds for the last engine's threads to stop spinning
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
        contests = [stack.enter_context(_Contest(case, settings, done, show)) for case in cases]
        _do_all([it.prepare for it in contests], settings.jobs, contests)
        _do_all([task for it in contests for task in it.set_ups()], settings.jobs, contests)
        for contest in contests:
            with contest:
                contest.time()
            yield contest.entry


def _do_all(tasks: Sequence[Callable[[], None]], jobs: int, contests: Sequence["_Contest"]) -> None:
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


class _Contest(ExitStack):
    """One entry's files and processes, which last until it is closed."""

    def __init__(
        self, case: BenchCase, settings: Settings, done: Sequence[Entry], show: Show
    ) -> None:
        super().__init__()
        self.case, self.settings = case, settings
        self.show: Show = lambda doing: show(f"{case.name}: {doing}")
        self.entry = Entry(case.name, case.family, case.batch, list(case.tags))
        self.entry.skipped = reason_to_skip(case, settings, done)
        self.folder = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="tilecast-bench-"))
        )
        self._processes: list[Isolated[Any]] = []
        self._players: dict[int, Isolated[Player]] = {}  # by the number of their run
        self._is_abandoned = False

    def prepare(self) -> None:
        if self.entry.skipped:
            return
        try:
            self.entry.runs = [Run(it) for it in self.settings.contestants(self.case)]
            self._materials = self._prepare()
        except Error as error:
            self.entry.failure, self.entry.runs = str(error), []

    def set_ups(self) -> list[Callable[[], None]]:
        runs = enumerate(self.entry.runs)
        return [partial(self._set_up, number) for number, run in runs if not run.failure]

    def time(self) -> None:
        players = [(self.entry.runs[number], it) for number, it in sorted(self._players.items())]
        for number in range(self.settings.rounds if players else 0):
            self.show(f"round {number + 1} of {self.settings.rounds}")
            first = number % len(players)
            for run, player in (*players[first:], *players[:first]):
                if not run.failure:
                    time.sleep(_SETTLE)
                    with _noting_failure(run, player):
                        run.seconds.append(player.ask(Player.take_turn))
                        run.resident_bytes, run.peak_bytes = player.ask(Player.memory)

    def abandon(self) -> None:
        """End its processes, and any that a thread is just starting."""
        self._is_abandoned = True
        for process in self._processes:
            process.kill()

    def _set_up(self, number: int) -> None:
        run = self.entry.runs[number]
        self.show(f"setting up {run.contestant}")
        player = self._player(run, number)
        with _noting_failure(run, player):
            run.set_up_seconds, run.error = player.ask(Player.start, self._materials)
            run.version = _version_of(self._engine(run))
            self._players[number] = player

    def _isolated(self, held: Held, environment: Mapping[str, str]) -> Isolated[Held]:
        process = Isolated(held, environment, self.folder / "log", self.settings.most_bytes)
        self._processes.append(self.enter_context(closing(process)))
        if self._is_abandoned:
            process.kill()
        return process

    def _prepare(self) -> Materials:
        case, settings = self.case, self.settings
        if case.has_pytorch_model:
            require_extra("bench", "torch", "transformers")
        if case.is_stablehlo:
            require_extra("bench", "jax")
        trim(size_limit())  # now, since the entry needs its files however large they are
        file = self._given_file()
        referee = Referee(case, self.folder, settings.threads)
        with closing(self._isolated(referee, {"JAX_PLATFORMS": "cpu"})) as process:
            self.show("loading")
            materials = Materials(process.ask(Referee.write_inputs), file)
            if case.is_onnx:
                return self._with_onnx_reference(materials, process)
            if file is None and self._runs(on_stablehlo=True):
                materials.file = self._export(process)
            self.show("running the source model")
            if case.has_pytorch_model:
                materials.digest = process.ask(Referee.digest)
                materials.expected = process.ask(Referee.expected_from_pytorch)
                self.entry.reference = "transformers"
                return materials
            for run in self._runs(on_stablehlo=False):
                run.failure = "this entry has no PyTorch model"
            assert materials.file
            with suppress(ResourceError):  # others may manage a batch that XLA cannot hold
                materials.expected = process.ask(Referee.expected_from_xla, materials.file)
                self.entry.reference = "xla"
        return materials

    def _with_onnx_reference(self, materials: Materials, referee: Isolated[Referee]) -> Materials:
        self.show("running the source model")
        materials.expected, tolerance = referee.ask(Referee.expected_from_onnx_runtime)
        self.entry.reference = "onnxruntime"
        for run in self.entry.runs:
            run.least_tolerance = tolerance
            if run.contestant.engine not in READS_ONNX:
                run.failure = "it does not read ONNX"
        return materials

    def _given_file(self) -> ModuleFile | None:
        source = self.case.source
        if isinstance(source, Download):
            return ModuleFile(store.download(source.url, self.show), source.function)
        return source if isinstance(source, ModuleFile) else None

    def _export(self, referee: Isolated[Referee]) -> ModuleFile | None:
        self.show("exporting from JAX")
        try:
            return referee.ask(Referee.export)
        except Error as error:
            if self.case.is_stablehlo:
                raise
            for run in self._runs(on_stablehlo=True):
                run.failure = str(error)
            return None

    def _runs(self, on_stablehlo: bool) -> list[Run]:
        return [run for run in self.entry.runs if self._engine(run).reads_stablehlo == on_stablehlo]

    def _engine(self, run: Run) -> Engine:
        return engine_named(run.contestant.engine, self.case)

    def _player(self, run: Run, number: int) -> Isolated[Player]:
        """Its caches start cold, unless they are kept."""
        settings = self.settings
        folder = settings.keep or self.folder / str(number)
        folder.mkdir(exist_ok=True)
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            "TRITON_CACHE_DIR": str(folder / "triton"),
            "TILECAST_CACHE": str(folder / "tilecast"),
            "JAX_PLATFORMS": settings.device if run.contestant.engine == "xla" else "cpu",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or it takes most of the GPU's memory
        }
        return self._isolated(Player(run.contestant, self.case, settings, folder), environment)


def _version_of(engine: Engine) -> str:
    try:
        return version(engine.distribution or engine.packages[0]).split("+")[0]
    except PackageNotFoundError:  # installed under another name, such as onnxruntime-gpu
        return ""


@contextmanager
def _noting_failure(run: Run, player: Isolated[Player]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        run.failure = str(error)
        player.close()
