"""The words through which kernels and the host tell each other things during a call.

They come in pairs, so that each kernel's part starts at a multiple of 16 bytes: one for each check,
with whether it failed and a value that did, one for a count, and one for each growing size.
"""

from collections.abc import Collection, Mapping, Sequence

import torch

from tilecast.backends.cuda.device import Device
from tilecast.backends.cuda.kernels.elements import WORDS_PER_CHECK
from tilecast.backends.cuda.layout import view_of
from tilecast.backends.cuda.schedule import count_of
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Node
from tilecast.ir.ops.checks import checks_in
from tilecast.ir.sizes import Symbol
from tilecast.ir.storage import body_of
from tilecast.runtime.failures import failed_check


class Report:
    def __init__(self, device: Device, steps: Sequence[Node], growing: Collection[Symbol]) -> None:
        self._entries: list[tuple[Node, Node | Symbol]] = []
        self._starts = []
        for step in steps:
            self._starts.append(len(self._entries))
            body = body_of(step)
            self._entries += [(step, it) for it in (*checks_in(body), count_of(body)) if it]
        shape = len(self._entries) + len(growing), WORDS_PER_CHECK
        block = device.allocate(shape[0] * shape[1] * I64.itemsize)
        pairs = view_of(block, 0, I64, shape)
        self.pairs = pairs[: len(self._entries)]
        self.sizes = {size: pairs[at] for at, size in enumerate(growing, len(self._entries))}

    def part(self, step: int) -> torch.Tensor:
        return self.pairs[self._starts[step] :]

    def reset(self, sizes: Mapping[Symbol, int]) -> None:
        if self._entries:
            self.pairs.zero_()
        for size, pair in self.sizes.items():
            pair.fill_(sizes[size])

    def read(self, pairs: list[list[int]], sizes: Mapping[Symbol, int]) -> dict[Symbol, int]:
        """Raise for the first check that failed, or else give the counts."""
        counts = {}
        for (step, entry), (first, second) in zip(self._entries, pairs, strict=True):
            if isinstance(entry, Symbol):
                counts[entry] = first
            elif first:
                raise failed_check(step, entry, second, sizes)
        return counts
