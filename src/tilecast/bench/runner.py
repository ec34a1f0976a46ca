"""For each entry, sets the engines up one after another, then times them in interleaved rounds."""

import datetime
import platform
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TypeAlias

import llvmlite.binding as llvm

from tilecast.bench import store
from tilecast.bench.case import Case, Download, ModuleFile
from tilecast.bench.contestant import Materials, Player
from tilecast.bench.engines import Engine, engine_named
from tilecast.bench.isolation import Isolated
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
    return Results(FORMAT, began, machine, settings.device, settings.threads, tolerances, [])


def reason_to_skip(case: Case, settings: Settings, done: Sequence[Entry] = ()) -> str:
    gflop = case.gflop if case.gflop and settings.device == "cpu" else 0
    each = gflop / (_GFLOPS_A_THREAD * settings.threads)  # seconds for a sample
    for entry in done:
        if entry.family == case.family and entry.finished:
            each = entry.finished[0].median / entry.batch
    if settings.longest_call is None or each * case.batch <= settings.longest_call:
        return ""
    return f"estimated at {each * case.batch:,.0f} s a call; --all runs it"


def run_case(case: Case, settings: Settings, done: Sequence[Entry], show: Show) -> Entry:
    """Whatever fails is reported as such, and the rest goes on."""
    entry = Entry(case.name, case.family, case.batch, list(case.tags))
    entry.skipped = reason_to_skip(case, settings, done)
    if not entry.skipped:
        with tempfile.TemporaryDirectory(prefix="tilecast-bench-") as folder:
            try:
                _Contest(case, settings, entry, Path(folder), show).hold()
            except Error as error:
                entry.failure, entry.runs = str(error), []
    return entry


class _Contest:
    def __init__(
        self, case: Case, settings: Settings, entry: Entry, folder: Path, show: Show
    ) -> None:
        self.case, self.settings, self.entry, self.folder = case, settings, entry, folder
        self.show: Show = lambda doing: show(f"{case.name}: {doing}")
        entry.runs = [Run(it) for it in settings.contestants(case)]

    def hold(self) -> None:
        materials = self._prepare()
        with ExitStack() as stack:
            players: list[tuple[Run, Isolated[Player]]] = []
            for number, run in enumerate(it for it in self.entry.runs if not it.failure):
                self.show(f"setting up {run.contestant}")
                player = stack.enter_context(closing(self._player(run, number)))
                with _noting_failure(run, player):
                    run.set_up_seconds, run.error = player.ask(Player.start, materials)
                    run.version = _version_of(self._engine(run))
                    players.append((run, player))

            for number in range(self.settings.rounds if players else 0):
                self.show(f"round {number + 1} of {self.settings.rounds}")
                first = number % len(players)
                for run, player in (*players[first:], *players[:first]):
                    if not run.failure:
                        time.sleep(_SETTLE)
                        with _noting_failure(run, player):
                            run.seconds.append(player.ask(Player.take_turn))
                            run.resident_bytes, run.peak_bytes = player.ask(Player.memory)

    def _prepare(self) -> Materials:
        case, settings = self.case, self.settings
        if case.has_pytorch_model:
            require_extra("bench", "torch", "transformers")
        if case.is_stablehlo:
            require_extra("bench", "jax")
        trim(size_limit())  # now, since the entry needs its files however large they are
        file = self._given_file()
        referee = Referee(case, self.folder, settings.threads)
        log, on_cpu = self.folder / "log", {"JAX_PLATFORMS": "cpu"}
        with closing(Isolated(referee, on_cpu, log, settings.most_bytes)) as process:
            self.show("loading")
            materials = Materials(process.ask(Referee.write_inputs), file)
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
        return [it for it in self.entry.runs if self._engine(it).reads_stablehlo == on_stablehlo]

    def _engine(self, run: Run) -> Engine:
        return engine_named(run.contestant.engine, self.case.is_stablehlo)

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
        player = Player(run.contestant, self.case, settings, folder)
        return Isolated(player, environment, self.folder / "log", settings.most_bytes)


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
