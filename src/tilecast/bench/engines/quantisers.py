"""The peers' own quantisers to int8, with the settings that their manuals advise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tilecast.ir.dtypes import Array

Batches = Sequence[dict[str, Array]]

_PRODUCTS = ["MatMul", "Gemm"]


def with_nncf(source: Path, target: Path, batches: Batches) -> None:
    """A transformer gets SmoothQuant, and keeps its norms and its softmax in floats."""
    import nncf
    import openvino

    quantised = nncf.quantize(
        openvino.Core().read_model(source),
        nncf.Dataset(batches),
        subset_size=len(batches),
        model_type=nncf.ModelType.TRANSFORMER if _has_attention(source) else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE if _saturates() else nncf.OverflowFix.DISABLE
        ),
    )
    openvino.save_model(quantised, target, compress_to_fp16=False)


def with_onnx_runtime(source: Path, target: Path, batches: Batches) -> None:
    """In a transformer, only the operands of products by weights are quantised."""
    from onnxruntime import quantization

    products_only: dict[str, Any] = {
        "op_types_to_quantize": _PRODUCTS,
        "extra_options": {"OpTypesToExcludeOutputQuantization": _PRODUCTS},
    }
    quantization.quantize_static(
        source,
        target,
        _Reader(iter(batches)),
        activation_type=quantization.QuantType.QUInt8,
        **_weight_settings(),
        **(products_only if _has_attention(source) else {}),
    )


def dynamically_with_onnx_runtime(source: Path, target: Path, _: Batches) -> None:
    """Each call finds the ranges of its own activations."""
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, target, _PRODUCTS, **_weight_settings())


class _Reader:
    def __init__(self, batches: Iterator[dict[str, Array]]) -> None:
        self._batches = batches

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)


def _weight_settings() -> dict[str, bool]:
    return {"per_channel": True, "reduce_range": _saturates(), "use_external_data_format": True}


def _saturates() -> bool:
    """x86's products of bytes saturate without VNNI, unless the weights have 7 bits."""
    features = llvm.get_host_cpu_features()
    return "sse2" in features and not (features["avx512vnni"] or features["avxvnni"])


def _has_attention(path: Path) -> bool:
    import onnx

    nodes = onnx.load(path, load_external_data=False).graph.node
    return any(node.op_type in ("Attention", "Softmax") for node in nodes)
