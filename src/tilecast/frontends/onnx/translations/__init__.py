"""The translation of each op, by family. Importing this fills the table."""

from tilecast.frontends.onnx.translations import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    creation,
    fused,
    fused_attention,
    indexing,
    movement,
    norms,
    pooling,
    products,
    quantised,
    quantised_fused,
    random,
    recurrence,
    reductions,
    resizing,
    sampling,
    selection,
    signal,
    slicing,
)
from tilecast.frontends.onnx.translations.registry import translation_of

__all__ = ["translation_of"]
