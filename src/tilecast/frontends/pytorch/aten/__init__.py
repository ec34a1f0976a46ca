"""Translations of ATen ops, by family. Importing a family registers it."""

from tilecast.frontends.pytorch.aten import (
    arithmetic,
    convolution,
    creation,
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
from tilecast.frontends.pytorch.aten.registry import translation_of

__all__ = [
    "arithmetic",
    "convolution",
    "creation",
    "indexing",
    "layers",
    "movement",
    "recurrence",
    "reductions",
    "resampling",
    "scatter",
    "selection",
    "sorting",
    "translation_of",
]
