"""One entry's engines, each in a process of its own: set up, then timed in interleaved rounds."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeAlias

from tilecast.bench import store
from tilecast.bench.case import BenchCase, Download, ModuleFile
from tilecast.bench.contestant import Materials, Player
from tilecast.bench.engines import READS_ONNX, Engine, engine_named
from tilecast.bench.isolation import Held, Isolated
from tilecast.bench.referee import Referee
from tilecast.bench.results import Entry, Run
from tilecast.bench.settings import Settings
from tilecast.errors import Error, ResourceError
from tilecast.extras import require_extra
from tilecast.runtime.cache import size_limit, trim

Show: TypeAlias = Callable[[str], None]

_SETTLE = 0.25  # seconds for the last engine's threads to stop spinning


class Contest(ExitStack):
    """One entry's files and processes, which last until it is closed."""

    def __init__(self, case: BenchCase, settings: Settings, show: Show) -> None:
        super().__init__()
        self.case, self.settings = case, settings
        self.show: Show = lambda doing: show(f"{case.name}: {doing}")
        self.entry = Entry(case.name, case.family, case.batch, list(case.tags))
        self.folder = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="tilecast-bench-"))
        )
        self._processes: list[Isolated[Any]] = []
        self._players: dict[int, Isolated[Any]] = {}  # by the number of their run
        self._is_abandoned = False

    def prepare(self) -> None:
        if self.entry.skipped:
            return
        try:
            self.entry.runs = [Run(it) for it in self.settings.contestants(self.case)]
            self._prepare()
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
                        self._take_turn(run, player)

    def abandon(self) -> None:
        """End its processes, and any that a thread is just starting."""
        self._is_abandoned = True
        for process in self._processes:
            process.kill()

    def _set_up(self, number: int) -> None:
        run = self.entry.runs[number]
        self.show(f"setting up {run.contestant}")
        folder = self.settings.keep or self.folder / str(number)  # cold, unless it is kept
        folder.mkdir(exist_ok=True)
        player = self._isolated(self._player(run, folder), self._environment(run, folder))
        with _noting_failure(run, player):
            run.version = _version_of(self._engine(run))
            self._start(run, player)
            self._players[number] = player

    def _player(self, run: Run, folder: Path) -> object:
        return Player(run.contestant, self.case, self.settings, folder)

    def _start(self, run: Run, player: Isolated[Any]) -> None:
        run.set_up_seconds, run.error = player.ask(Player.start, self._materials)

    def _take_turn(self, run: Run, player: Isolated[Any]) -> None:
        run.seconds.append(player.ask(Player.take_turn))
        run.resident_bytes, run.peak_bytes = player.ask(Player.memory)

    def _isolated(self, held: Held, environment: Mapping[str, str]) -> Isolated[Held]:
        process = Isolated(held, environment, self.folder / "log", self.settings.most_bytes)
        self._processes.append(self.enter_context(closing(process)))
        if self._is_abandoned:
            process.kill()
        return process

    def _prepare(self) -> None:
        self._materials = self._made_materials()

    def _made_materials(self) -> Materials:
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
            if any(run.contestant.is_calibrated for run in self.entry.runs):
                materials.calibration = process.ask(Referee.write_calibration, settings.calibration)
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

    def _environment(self, run: Run, folder: Path) -> dict[str, str]:
        return {
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            "TRITON_CACHE_DIR": str(folder / "triton"),
            "TILECAST_CACHE": str(folder / "tilecast"),
            "JAX_PLATFORMS": self.settings.device if run.contestant.engine == "xla" else "cpu",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or it takes most of the GPU's memory
        }


def _version_of(engine: Engine) -> str:
    try:
        return version(engine.distribution or engine.packages[0]).split("+")[0]
    except PackageNotFoundError:  # installed under another name, such as onnxruntime-gpu
        return ""


@contextmanager
def _noting_failure(run: Run, player: Isolated[Any]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        run.failure = str(error)
        player.close()
