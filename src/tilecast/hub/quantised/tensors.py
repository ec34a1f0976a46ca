"""Reads each method's packed tensors into one coding."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilecast.errors import ModelError, UnsupportedError
from tilecast.ir.dtypes import F32, I8, I32, I64, U8, U32, Array
from tilecast.runtime.files import Extent
from tilecast.runtime.weights.codings import ScaledLevels
from tilecast.runtime.weights.grid import Grid
from tilecast.runtime.weights.sources import Source, SourceWeights

_USE_ANOTHER = "use a GPTQ, AWQ or compressed-tensors checkpoint of integers, or an unquantised one"
_USE_ITS_CONFIG = "use the config.json that was saved with these weights"
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # of eight neighbouring columns, among the fields of a word
# Activations and the KV cache are kept finer than such checkpoints ask, so these have no use.
_UNUSED = ".input_scale", ".input_zero_point", ".k_scale", ".v_scale"

Parts = dict[str, Array]  # a layer's tensors, by the last word of their names


class _Layer(NamedTuple):
    """[output, input] is (levels - zeros) * steps, where the last two are [output, group]."""

    bits: int
    levels: Array
    zeros: Array
    steps: Array
    groups: Array | None = None  # of each input, if they are not in runs


class Quantised(NamedTuple):
    sources: dict[str, Source]  # by the name of a weight
    orders: dict[str, Array]  # by the name of a layer whose weight has its inputs in another order
    others: dict[str, Extent]


def quantised_weights(
    name: str, settings: Mapping[str, Any], stored: Mapping[str, Extent]
) -> Quantised:
    read, marker, suffixes = _method_of(name, settings)
    found = Quantised({}, {}, {key: it for key, it in stored.items() if not key.endswith(_UNUSED)})
    spill = SourceWeights().spilled
    for path in [key.removesuffix(f".{marker}") for key in stored if key.endswith(f".{marker}")]:
        keys = {it: key for it in suffixes if (key := f"{path}.{it}") in stored}
        try:
            layer = read({it: found.others.pop(key).read() for it, key in keys.items()}, settings)
            coding, data, order = _coded(layer)
        except (IndexError, KeyError, ValueError, ZeroDivisionError) as error:
            problem = f"cannot load {name!r}: the quantised tensors of {path} do not fit together"
            raise ModelError(problem, fix=_USE_ITS_CONFIG) from error
        found.sources[f"{path}.weight"] = Source(spill(data), widened_to=F32, coding=coding)
        found.orders.update({} if order is None else {path: order})
    if left := [key for key in found.others if key.rpartition(".")[2] in {*suffixes} - {"weight"}]:
        raise UnsupportedError(
            f"{name!r} has the tensor {left[0]}, which is not read", fix=_USE_ANOTHER
        )
    if not found.sources:
        problem = f"cannot load {name!r}: its config says that it is quantised, but no layer is"
        raise ModelError(problem, fix=_USE_ITS_CONFIG)
    return found


def _method_of(
    name: str, settings: Mapping[str, Any]
) -> tuple[Callable[[Parts, Mapping[str, Any]], _Layer], str, list[str]]:
    """The reader of a layer, the tensor that each quantised layer has, and all that it may have."""
    method = str(settings.get("quant_method", "")).lower()
    layout = settings.get("checkpoint_format") or settings.get("format") or settings.get("version")
    layout, bits = str(layout or "").lower(), settings.get("bits")
    if method == "gptq" and layout in ("", "gptq", "gptq_v2") and bits in (2, 4, 8):
        is_plain = not any(settings.get(it) for it in ("dynamic", "is_marlin_format", "rotation"))
        if is_plain:
            return _gptq, "qweight", ["qweight", "qzeros", "scales", "g_idx"]
    if method == "awq" and layout in ("", "gemm") and bits == 4:
        return _awq, "qweight", ["qweight", "qzeros", "scales"]
    if method == "compressed-tensors" and layout in ("pack-quantized", "int-quantized"):
        is_dense = (settings.get("sparsity_config") or {}).get("format", "dense") == "dense"
        if is_dense and not settings.get("transform_config") and len(_widths(settings)) == 1:
            own = ["weight", *(f"weight_{it}" for it in ("packed", "shape", "zero_point", "g_idx"))]
            return _compressed, "weight_scale", ["weight_scale", *own]
    details = ", ".join(filter(None, [method, layout, bits and f"{bits} bits"]))
    problem = f"it is quantised in a way that is not supported ({details})"
    raise UnsupportedError(problem, at=name, fix=_USE_ANOTHER)


def _weight_schemes(settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    groups = settings.get("config_groups", {}).values()
    return [it["weights"] for it in groups if it.get("weights")]


def _widths(settings: Mapping[str, Any]) -> set[int]:
    """The bits of each group of layers. Empty unless all hold integers in rows."""
    groups = _weight_schemes(settings)
    in_rows = all(it.get("strategy") in ("tensor", "channel", "group") for it in groups)
    are_integers = all(it.get("type") == "int" and 1 <= it["num_bits"] <= 8 for it in groups)
    return {it["num_bits"] for it in groups} if in_rows and are_integers else set()


def _gptq(parts: Parts, settings: Mapping[str, Any]) -> _Layer:
    bits, zeros = settings["bits"], parts["qzeros"].view(U32)
    if "gptq_v2" not in (settings.get("checkpoint_format"), settings.get("format")):
        zeros = zeros + U32.type(0xFFFFFFFF // ((1 << bits) - 1))  # each is stored less one
    levels = _fields(parts["qweight"].T, bits)
    groups = parts.get("g_idx")
    if groups is None and (size := settings.get("group_size") or 0) > 0:  # the last may be short
        groups = np.arange(levels.shape[1]) // size
    return _Layer(bits, levels, _fields(zeros, bits).T, parts["scales"].T, groups)


def _awq(parts: Parts, settings: Mapping[str, Any]) -> _Layer:
    def columns(words: Array) -> Array:
        return (
            _fields(words, 4).reshape(len(words), -1, 8)[..., _AWQ_PLACES].reshape(len(words), -1).T
        )

    return _Layer(4, columns(parts["qweight"]), columns(parts["qzeros"]), parts["scales"].T)


def _compressed(parts: Parts, settings: Mapping[str, Any]) -> _Layer:
    (bits,), zeros = _widths(settings), parts.get("weight_zero_point")
    half = 1 << bits - 1
    if "weight_packed" in parts:
        levels = _padded_fields(parts["weight_packed"], bits, int(parts["weight_shape"][1]))
    else:
        levels = _unsigned(parts["weight"], half)
    if zeros is None:
        if not any(it.get("symmetric", True) for it in _weight_schemes(settings)):
            raise ValueError("the zero points were not saved")
    elif zeros.dtype == I32:
        zeros = _padded_fields(zeros.T, bits, len(levels)).T
    else:
        zeros = _unsigned(zeros, half)
    steps = parts["weight_scale"]
    steps = np.broadcast_to(steps, (len(levels), steps.shape[1] if steps.ndim == 2 else 1))
    zeros = np.broadcast_to(U8.type(half) if zeros is None else zeros, steps.shape)
    groups = parts.get("weight_g_idx")
    return _Layer(bits, levels, zeros, steps, None if groups is None or groups[0] < 0 else groups)


def _unsigned(integers: Array, half: int) -> Array:
    if integers.dtype != I8:
        raise ValueError("the levels are not int8")
    return integers.view(U8) + U8.type(half)


def _padded_fields(words: Array, bits: int, count: int) -> Array:
    """Only a row's last word may have room to spare, or the fields have another width."""
    if words.shape[1] != -(-count * bits // 32):
        raise ValueError("the words do not hold that many fields")
    return _fields(words, bits)[:, :count]


def _fields(words: Array, bits: int) -> Array:
    """Each row of words is a stream of bits, lowest first."""
    if words.dtype not in (I32, U32):
        raise ValueError("the words are not int32")
    stream = np.ascontiguousarray(words).view(U8)
    if 8 % bits == 0:
        fields = stream[..., None] >> np.arange(0, 8, bits, dtype=U8) & (1 << bits) - 1
        return fields.reshape(len(words), -1)
    single = np.unpackbits(stream, -1, stream.shape[1] * 8 // bits * bits, "little")
    return np.packbits(single.reshape(len(words), -1, bits), -1, "little")[..., 0]


def _coded(layer: _Layer) -> tuple[ScaledLevels, Array, Array | None]:
    """Also gives the order of the inputs, if sorting them by group has changed it."""
    bits, levels, zeros, steps, groups = layer
    (outputs, inputs), count = levels.shape, steps.shape[1]
    if not (zeros.shape == steps.shape == (outputs, count)) or int(levels.max()) >> bits:
        raise ValueError("the shapes differ, or a level is too large")
    if groups is None and inputs % count:
        raise ValueError("the groups are not of one size")
    groups = np.arange(inputs) // (inputs // count) if groups is None else groups.reshape(inputs)
    if groups.max() + 1 != count:
        raise ValueError("the steps are for another number of groups")
    order = np.argsort(groups, kind="stable").astype(I64)
    run = int(np.gcd.reduce(np.bincount(groups)))
    own = groups[order][::run]
    coding = ScaledLevels(Grid(bits, run, bool((zeros != 1 << bits - 1).any())), levels.shape)
    is_sorted = np.array_equal(order, np.arange(inputs))
    data = coding.encode(levels if is_sorted else levels[:, order], zeros[:, own], steps[:, own])
    return coding, data, None if is_sorted else order
