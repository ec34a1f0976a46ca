"""Translations of ATen ops, by family. Importing a family registers it."""

from torch.fx import Node

from tilecast.frontends.pytorch.aten import (
    arithmetic,
    convolution,
    creation,
    detection,
    experts,
    fourier,
    indexing,
    layers,
    movement,
    recurrence,
    reductions,
    resampling,
    scatter,
    selection,
    sorting,
)
from tilecast.frontends.pytorch.aten.complex_numbers import complex_translation_of
from tilecast.frontends.pytorch.aten.registry import translation_of
from tilecast.frontends.pytorch.fx import has_complex
from tilecast.frontends.translations import Translation

__all__ = [
    "arithmetic",
    "convolution",
    "creation",
    "detection",
    "experts",
    "fourier",
    "indexing",
    "layers",
    "movement",
    "recurrence",
    "reductions",
    "resampling",
    "scatter",
    "selection",
    "sorting",
    "translation_for",
    "translation_of",
]


def translation_for(node: Node) -> Translation | None:
    return (complex_translation_of if has_complex(node) else translation_of)(node.target)
