"""Every op of `tc.ops`, by family. Each is written once, over IR values."""

from tilecast.frontends.builder.vocabulary import (
    attention,
    caches,
    elementwise,
    layers,
    movement,
    reductions,
)

__all__ = ["attention", "caches", "elementwise", "layers", "movement", "reductions"]
