"""Writes to key and value caches: [users, heads, positions, size], or blocks in place of users."""

from typing import Any

from tilecast import ops
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.operation import Value, named, sizes
from tilecast.compat.ttnn.tensor import Tensor, constant

__all__ = ["fill_cache", "update_cache"]


def writer(name: str, definition: Any) -> Any:
    return named(name, definition, stored=["cache"], in_place=True)


def written(cache: Value, x: Value, positions: Value, page_table: Value = None) -> Value:
    """x is [users, heads, length, size]."""
    return ops.write_cache(cache, x, as_positions(positions), page_table, heads_first=True)


def as_positions(positions: Value) -> Value:
    """-1 skips a user, and comes as a large number in an unsigned tensor."""
    return ops.cast(ops.reshape(positions, [-1]), "int32")


def same_position(users: Value, position: Value) -> Value:
    """A number or a tensor of one, once for each element of `users`."""
    return as_positions(ops.where(users, position, position))


def _updated(cache: Value, x: Value, positions: Value, first: int) -> Value:
    users = sizes(cache, 4)[0]
    fits = 0 <= first <= sizes(x, 4)[2] - users
    require(fits, f"{list(x.shape)} has no row for each of {users} users, from row {first} on")
    rows = ops.swapaxes(x[:, :, first : first + users], 0, 2)
    return written(cache, rows, ops.broadcast_to(positions, [users]))


_fill, _update = writer("fill_cache", written), writer("update_cache", _updated)


def fill_cache(
    cache_tensor: Tensor, input_tensor: Tensor, batch_idx: int, update_idx: int = 0, **options: Any
) -> Tensor:
    """Stores [1, heads, length, size] from one user's position `update_idx` on."""
    start, user = constant([update_idx], cache_tensor), constant([[batch_idx]], cache_tensor)
    return _fill(cache_tensor, input_tensor, start, user, **options)


def update_cache(
    cache: Tensor, input: Tensor, update_idx: int, batch_offset: int = 0, **options: Any
) -> Tensor:
    """Stores [1, heads, users, size] at one position, from the row `batch_offset` on."""
    return _update(cache, input, constant([update_idx], cache), batch_offset, **options)


def fill_cache_for_user_(cache: Tensor, input: Tensor, batch_index: int, **options: Any) -> Tensor:
    return fill_cache(cache, input, batch_index, **options)


def update_cache_for_token_(
    cache: Tensor, input: Tensor, update_index: int, batch_offset: int = 0, **options: Any
) -> Tensor:
    return update_cache(cache, input, update_index, batch_offset, **options)
