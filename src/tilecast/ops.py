"""The ops of graphs and of eager tensors, and the collectives of tensors on a mesh."""

import difflib as _difflib
import functools as _functools
from typing import Any as _Any

import tilecast.frontends.builder.vocabulary as _definitions  # noqa: F401
from tilecast.eager.collectives import all_gather, all_reduce, partition, reduce_scatter
from tilecast.eager.tensor import tensor as _tensor
from tilecast.frontends.builder import operands as _operands

__all__ = ["all_gather", "all_reduce", "partition", "reduce_scatter"]
__all__ += sorted(_operands.VOCABULARY)
globals().update(_operands.VOCABULARY)


@_functools.wraps(_operands.VOCABULARY["arange"])
def arange(*bounds: _Any, like: _Any = None, **options: _Any) -> _Any:
    like = _tensor(0) if like is None else like
    return _operands.VOCABULARY["arange"](*bounds, like=like, **options)


def __getattr__(name: str) -> _operands.OpFunction:
    hint = "".join(f"; did you mean {it!r}?" for it in _difflib.get_close_matches(name, __all__, 1))
    raise AttributeError(f"tilecast.ops has no op {name!r}{hint}")
