"""Where attention finds one head's packed keys and values: in one piece, or page by page."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilecast.backends.cpu.formats.float16 import FLOAT16
from tilecast.backends.cpu.formats.float32 import FLOAT32
from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.backends.cpu.lowering.attention import PackedAttention
from tilecast.ir.graph import Node, Value
from tilecast.ir.ops.paging import PAGE_SLOTS
from tilecast.ir.sizes import Size, product


class Panels:
    """The sequence has `length` keys, of which the first is at column `first` of the mask."""

    def __init__(self, k: Kernel, anchor: Node, batch: Size, head: Size) -> None:
        assert isinstance(anchor.op, PackedAttention)
        query, self._keys, self._values, _, _, *paging = anchor.operands
        key_width, value_width = self._keys.shape[4], self._values.shape[4]
        assert isinstance(key_width, int) and isinstance(value_width, int)
        self.widths = key_width, value_width
        self.format = FLOAT16 if self._keys.dtype == FLOAT16.dtype else FLOAT32
        self._k, self._batch = k, batch
        self._group = head // (query.shape[2] // self._keys.shape[1])
        self._table = paging[0] if paging else None
        self.first: Size = 0
        self.length = anchor.op.length
        if paging:
            span = k.operands[paging[1]] + k.size(batch * 2)
            self.first = self._clamped(span[0], self.length)
            self.length = self._clamped(span[1], self.length - self.first)

    def keys_from(self, key: Vec) -> Ptr:
        """The panel that starts with that key."""
        start, offset = self._piece_with(self._keys, key)
        return start + offset * self._k.size(self._keys.shape[3])

    @contextmanager
    def value_runs(self, panel: Vec, start: Vec, stop: Vec) -> Iterator[tuple[Vec, Vec, Ptr]]:
        """Loop, at least once, over spans of keys whose values lie together in a panel."""
        k = self._k

        def values_from(key: Vec) -> Ptr:
            piece, offset = self._piece_with(self._values, key)
            return piece + (panel * k.size(self._values.shape[3]) + offset) * self.widths[1]

        if self._table is None:
            yield start, stop, values_from(start)
            return
        with k.loop(start & -PAGE_SLOTS, stop.maximum(start + 1), PAGE_SLOTS) as page_start:
            first = page_start.maximum(start)
            yield first, stop.minimum(page_start + PAGE_SLOTS), values_from(first)

    def _piece_with(self, packed: Value, key: Vec) -> tuple[Ptr, Vec]:
        """This head's part of the sequence or the page that holds a key, and its place in that."""
        k, piece = self._k, self._batch
        if self._table is not None:
            entries = self._table.shape[1]
            entry = (key // PAGE_SLOTS).minimum(k.size(entries - 1))
            page = (k.operands[self._table] + k.size(self._batch * entries))[entry]
            piece, key = self._clamped(page, packed.shape[0] - 1), key & (PAGE_SLOTS - 1)
        head = piece * packed.shape[1] + self._group
        return k.operands[packed] + k.size(head * product(packed.shape[2:])), key

    def _clamped(self, value: Vec, most: Size) -> Size:
        return self._k.name_index(value.minimum(self._k.size(most)).maximum(0), most + 1)
