"""Translations of StableHLO and CHLO ops, by family. Importing a family registers it."""

from tilecast.frontends.stablehlo.translations import (
    arithmetic,
    bits,
    complex_ops,
    control,
    indexing,
    movement,
    products,
    reductions,
    sorting,
    special,
    writing,
)

__all__ = [
    "arithmetic",
    "bits",
    "complex_ops",
    "control",
    "indexing",
    "movement",
    "products",
    "reductions",
    "sorting",
    "special",
    "writing",
]
