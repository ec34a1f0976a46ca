"""An embedding table that may be spread over a mesh."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from tilecast.eager.collectives import all_reduce
from tilecast.eager.host import as_array
from tilecast.eager.placement import PARTIAL, Placement, checked_mesh, require_no_shard
from tilecast.eager.tensor import Tensor, tensor, tensor_of
from tilecast.errors import InputError, OptionError, ShapeError
from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.formats import require_storable
from tilecast.frontends.builder.vocabulary.definition import checked, floats, integers, lifted
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Value
from tilecast.runtime.memory import require_memory
from tilecast.runtime.mesh import Mesh

_SPLIT_AXES = {None: None, "vocabulary": 0, "width": 1}


class Embedding:
    """Looks up rows of `weight`, which is [vocabulary, width], and multiplies them by `scale`.

    `shard` splits the table along the last axis of the mesh. By "width", the result is split the
    same way. By "vocabulary", the devices add up their rows, and each holds the whole result.
    `padded_vocabulary` adds rows of zeros, which no id may name. The rest is as for `tc.tensor`.
    """

    def __init__(
        self,
        weight: Any,
        dtype: Any = None,
        *,
        scale: float | None = None,
        device: str = "cpu",
        mesh: Mesh | None = None,
        shard: str | None = None,
        padded_vocabulary: int | None = None,
        cache: bool = False,
    ) -> None:
        table, dtype = _matrix(weight, dtype)
        self._vocabulary, self._width = table.shape
        self._rows = self._vocabulary if padded_vocabulary is None else padded_vocabulary
        if not isinstance(self._rows, Integral) or self._rows < self._vocabulary:
            fix = f"give at least the vocabulary, {self._vocabulary}"
            raise OptionError(f"padded_vocabulary is {padded_vocabulary!r}", fix=fix)
        require_storable((int(self._rows), self._width))
        if not isinstance(shard, str | None) or shard not in _SPLIT_AXES:
            raise OptionError(f"shard is {shard!r}", fix="use 'width', 'vocabulary' or None")
        axes = None
        if mesh is None:
            require_no_shard(shard)
        else:
            axes = (*[None] * (len(checked_mesh(mesh).shape) - 1), _SPLIT_AXES[shard])
        self._scale = None if scale is None else _checked_scale(scale)
        place: dict[str, Any] = {"device": device, "mesh": mesh, "shard": axes}
        self._weight = tensor(self._padded(table), dtype, **place, cache=cache)

        self._first_row: Tensor | None = None  # of each device, if the vocabulary is split
        if (whole := self.weight._placement) and whole.shard[-1] == 0:
            starts = [whole.part(device)[0].start for device in range(whole.mesh.shape[-1])]
            self._first_row = tensor(np.array(starts), **place).per_device()

    @property
    def weight(self) -> Tensor:
        """The table, with its padding."""
        return self._weight

    def __call__(self, ids: Any) -> Tensor:
        """`ids` may be split along the first axis of a grid."""
        if not isinstance(ids, Tensor):
            ids = tensor(ids, device=self.weight.device, mesh=self.weight.mesh)
        if self._first_row is None:
            return _look_up(self.weight, ids, self._vocabulary, self._scale)
        if ids.shard is not None and (ids.shard[-1] is not None or PARTIAL in ids.shard):
            fix = "replicate them along the last axis of the mesh"
            raise InputError(f"{ids!r} cannot look up a table split by vocabulary", fix=fix)
        rows = _look_up(self.weight, ids, self._vocabulary, self._scale, self._first_row)
        total = all_reduce(rows, -1)
        if (whole := ids._placement) is None:
            return total
        placement = Placement(whole.mesh, whole.shard, (*whole.shape, self._width))
        return tensor_of(total._buffers, total.layout, whole.mesh, placement)

    def update(self, weight: Any) -> None:
        """Replace the table in place, so that traces see it. Its padding may be left out."""
        table, _ = _matrix(weight, self.weight.dtype)
        if table.shape not in ((self._vocabulary, self._width), (self._rows, self._width)):
            fix = f"the embedding takes [{self._vocabulary}, {self._width}]"
            raise ShapeError(f"the new table has shape {list(table.shape)}", fix=fix)
        self.weight.copy_(self._padded(table[: self._vocabulary]))

    def _padded(self, table: Array) -> Array:
        missing = self._rows - len(table)
        require_memory(missing * table[0].nbytes)
        return np.pad(table, ((0, missing), (0, 0))) if missing else table


def _checked_scale(scale: object) -> float:
    if not isinstance(scale, Real):
        raise OptionError(f"scale is {scale!r}", fix="give a number")
    try:
        return float(scale)
    except OverflowError:
        raise OptionError("scale is too large for a float") from None


def _matrix(weight: Any, dtype: Any) -> tuple[Array, str]:
    table, name = as_array(weight, dtype)
    if table.ndim < 2 or not table.size or table.size != table.shape[-2] * table.shape[-1]:
        problem = f"the table has shape {list(table.shape)}"
        raise ShapeError(problem, fix="pass [vocabulary, width], after any axes of size 1")
    return table.reshape(table.shape[-2:]), name


def _rows_of(
    table: Cell, ids: Value, vocabulary: int, scale: float | None, first: Value | None = None
) -> Value:
    """With `first`, the table holds the rows from there on, and the others are zeros."""
    ids = checked(integers(ids, "ids"), 0, vocabulary, "an id of the embedding")
    own = ids if first is None else ids - ops.reshape(first, ())
    if table.shape[0] == 0:  # there are more devices than rows, and a gather needs one
        table = Cell.rounded(ops.pad(table.read(), 0, 0, 1), table.dtype)
        own = ops.broadcast(ops.constant(0, own.dtype), own.shape)
    rows = table.read(lambda it: ops.Gather()(it, own))
    if first is not None:
        is_here = (own >= 0) & (own < table.shape[0])
        rows = ops.select(ops.reshape(is_here, (*own.shape, 1)), rows, 0)
    return rows if scale is None else ops.elementwise("multiply", *floats(rows, scale))


_look_up = lifted(_rows_of, "Embedding")
