"""Every op of `tc.ops`, by family. Each checks its arguments, and calls the op library."""

from tilecast.frontends.builder.vocabulary import (
    attention,
    caches,
    elementwise,
    images,
    layers,
    movement,
    reductions,
)

__all__ = ["attention", "caches", "elementwise", "images", "layers", "movement", "reductions"]
