"""Each runtime, set up and called as its documentation says.

Peers get the example's exact shapes, which is their best case. From PyTorch, tilecast's stay
symbolic.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from tilecast.bench.case import BenchCase
from tilecast.bench.engines import iree, onnx, own, pytorch, xla
from tilecast.bench.engines.job import Job, TimedCall


@dataclass(frozen=True)
class Engine:
    set_up: Callable[[Job], TimedCall]
    packages: tuple[str, ...]
    # For each device that it runs on, its modes below float32. They count if accurate enough.
    devices: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: {"cpu": ()})
    reads_stablehlo: bool = False
    distribution: str = ""  # whose version is reported, if that is not the first package's
    quantised: tuple[str, ...] = ()  # its modes in integers, for one Hugging Face model


_HALF = ("bfloat16",)
_ONNX = "onnx", "onnxscript"

_OWN = Engine(own.from_pytorch, ("tilecast",), {"cpu": (), "cuda": ()})
_OWN_FROM_STABLEHLO = Engine(own.from_stablehlo, ("tilecast", "jax"), _OWN.devices, True)
PEERS = {
    "torch": Engine(pytorch.eager, ("torch",), {"cpu": _HALF, "cuda": _HALF}),
    "torch.compile": Engine(pytorch.inductor, ("torch",)),
    **{
        f"torch.compile:{mode}": Engine(
            partial(pytorch.inductor, mode=mode), ("torch", "triton"), {"cuda": _HALF}
        )
        for mode in ("reduce-overhead", "max-autotune")
    },
    "onnxruntime": Engine(
        onnx.onnx_runtime, ("onnxruntime", *_ONNX), quantised=("int8", "int8-dynamic")
    ),
    "openvino": Engine(onnx.openvino, ("openvino", *_ONNX), {"cpu": _HALF}, quantised=("int8",)),
    "xla": Engine(xla.set_up, ("jaxlib", "jax"), {"cpu": (), "cuda": ("tf32",)}, True),
    "iree": Engine(iree.set_up, ("iree", "jax"), {"cpu": ()}, True, "iree-base-compiler"),
}
TWIN = "tilecast-pytorch"  # beside tilecast on StableHLO: the same model from PyTorch
ONNX_TWIN = "tilecast-onnx"  # beside tilecast on PyTorch: the export that the peers read
LLAMA_CPP = "llama.cpp"
GENERATING_PEERS = {"torch": ("float32",), LLAMA_CPP: ("Q8_0", "Q4_0")}  # with their modes
READS_ONNX = {  # with no need to export
    "tilecast": Engine(own.from_onnx, ("tilecast", "onnx"), _OWN.devices),
    **{name: replace(PEERS[name], packages=(name,)) for name in ("onnxruntime", "openvino")},
}


def engine_named(name: str, case: BenchCase) -> Engine:
    if case.is_onnx and name in READS_ONNX:
        return READS_ONNX[name]
    if name == ONNX_TWIN:
        return replace(READS_ONNX["tilecast"], packages=("tilecast", *_ONNX))
    if name == "tilecast" and case.is_stablehlo:
        return _OWN_FROM_STABLEHLO
    return PEERS.get(name, _OWN)
