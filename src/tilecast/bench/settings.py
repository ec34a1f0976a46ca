"""How a benchmark is run, and who takes part."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilecast.bench.case import BenchCase
from tilecast.bench.engines import GENERATING_PEERS, LLAMA_CPP, ONNX_TWIN, PEERS, READS_ONNX, TWIN
from tilecast.bench.generation_workload import GenerationWorkload
from tilecast.bench.results import QUANTISED, Contestant
from tilecast.bench.workload import Workload
from tilecast.errors import OptionError, ResourceError
from tilecast.extras import require_extra
from tilecast.runtime.tolerances import precision_tolerance


@dataclass(frozen=True)
class Settings:
    threads: int
    device: str = "cpu"
    precisions: Sequence[str] = ("float32",)
    tolerance: float | None = None  # below float32
    skip_padding: bool = False
    sub_batch: int = 8
    peers: Sequence[str] | None = None
    from_pytorch: bool = False
    rounds: int = 10
    longest_call: float | None = None  # seconds; an entry that is estimated above it is skipped
    most_bytes: float | None = None  # for each process
    keep: Path | None = None
    jobs: int = 1  # engines that are set up at once
    peer_precisions: Sequence[str] | None = None
    calibration: int = 64  # samples for the peers' quantisers
    llama_cpp: Path | None = None  # the folder of its programs
    from_onnx: bool = False

    def __post_init__(self) -> None:
        for peer in self.peers or ():
            if peer == LLAMA_CPP:
                if self.llama_cpp is None:
                    raise OptionError(f"{peer} needs --llama-cpp, the folder of its programs")
            elif self.device not in PEERS[peer].devices:
                names = [name for name, it in PEERS.items() if self.device in it.devices]
                raise OptionError(
                    f"{peer} is no peer on {self.device}", fix=f"use {', '.join(names)}"
                )

    def require_device(self) -> None:
        if self.device == "cuda":
            require_extra("cuda", "torch")
            import torch

            if not torch.cuda.is_available():
                fix = "install a CUDA build of torch on a machine with one, or use --device cpu"
                raise ResourceError("torch finds no NVIDIA GPU", fix=fix)

    def tolerance_at(self, precision: str) -> float:
        default = precision_tolerance(precision, self.device).benchmarked
        return default if self.tolerance is None or precision == "float32" else self.tolerance

    def contestants(self, case: BenchCase) -> list[Contestant]:
        if isinstance(case.inputs, GenerationWorkload):
            return self._generators()
        by_hand = case.padding_removed_by_hand if self.skip_padding else None
        own = ["tilecast", TWIN] if self.from_pytorch and case.is_stablehlo else ["tilecast"]
        own += [ONNX_TWIN] if self.from_onnx else []
        chosen = [
            Contestant(engine, precision, "skipped" if by_hand else "kept")
            for engine in own
            for precision in self.precisions
        ]
        peers = self._default_peers(case) if self.peers is None else self.peers
        for peer in peers:
            chosen += (Contestant(peer, mode) for mode in self._modes_of(peer, case))
        for peer in peers:
            if by_hand and not PEERS[peer].reads_stablehlo:  # a file's shapes are fixed
                chosen += (Contestant(peer, mode, by_hand) for mode in self._modes_of(peer, case))
        return list(dict.fromkeys(chosen))

    def _generators(self) -> list[Contestant]:
        own = ["tilecast", TWIN] if self.from_pytorch else ["tilecast"]
        chosen = [Contestant(engine, precision) for engine in own for precision in self.precisions]
        default = LLAMA_CPP if self.llama_cpp else "torch"
        for peer in [default] if self.peers is None else self.peers:
            if peer not in GENERATING_PEERS:
                fix = f"use {' or '.join(GENERATING_PEERS)}"
                raise OptionError(f"{peer} is no peer for --generate", fix=fix)
            chosen += (Contestant(peer, mode) for mode in self._allowed(GENERATING_PEERS[peer]))
        return list(dict.fromkeys(chosen))

    def _allowed(self, modes: Sequence[str]) -> list[str]:
        return [mode for mode in modes if mode in (self.peer_precisions or modes)]

    def _modes_of(self, peer: str, case: BenchCase) -> list[str]:
        """A peer may go below float32 only where tilecast does, and so for integers."""
        is_coarse = set(self.precisions) != {"float32"}
        modes = "float32", *(PEERS[peer].devices[self.device] if is_coarse else ())
        if isinstance(case.inputs, Workload) and set(self.precisions) & set(QUANTISED):
            modes += PEERS[peer].quantised
        return self._allowed(modes)

    def _default_peers(self, case: BenchCase) -> list[str]:
        """Those that read what tilecast reads; on a GPU, all that can run the model."""
        if case.is_onnx:
            return [name for name in READS_ONNX if name in PEERS and self.device == "cpu"]
        return [
            name
            for name, it in PEERS.items()
            if self.device in it.devices
            and (
                it.reads_stablehlo == case.is_stablehlo
                or (self.device == "cuda" and case.has_pytorch_model)
            )
        ]
