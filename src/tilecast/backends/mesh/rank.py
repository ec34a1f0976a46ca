"""One rank's part of a graph on a mesh. Every rank gets all the inputs, and all the outputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import xxhash

from tilecast.backends.mesh.exchanges import rank_graph
from tilecast.backends.mesh.executable import Lowering, MeshExecutable
from tilecast.backends.slicing import Slices
from tilecast.errors import InputError, ModelError, UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import U8, Array
from tilecast.ir.graph import Graph, TensorType
from tilecast.ir.ops.sources import weight_names
from tilecast.ir.pieces import pieces
from tilecast.ir.sizes import evaluate
from tilecast.passes.sharding.report import describe_collectives
from tilecast.runtime.files import bytes_of
from tilecast.runtime.mesh import Mesh, group_of
from tilecast.runtime.options import Options
from tilecast.runtime.profile import StepTimes
from tilecast.runtime.ranks import core_share
from tilecast.runtime.signature import Sizes
from tilecast.runtime.weights.recipes import Reader


class RankExecutable(MeshExecutable):
    def __init__(
        self, graph: Graph, source: Reader, mesh: Mesh, options: Options, back_end: Lowering
    ) -> None:
        assert mesh._ranks is not None
        self._ranks, own = mesh._ranks, mesh._ranks.own
        self._everyone, self._row = group_of(mesh, own, None), group_of(mesh, own, -1)
        self._column = group_of(mesh, own, 0)  # used only where there are rows
        super().__init__(
            graph, mesh, replace(options, threads=options.threads or core_share()), back_end
        )

        if options.device != "cpu":
            self._ranks.connect_gpus()
        self._plan_text = "".join(describe_collectives(self.partition))
        weights = (source(name) for name in sorted(weight_names(graph)))
        with self._ranks.in_step():
            is_same = self._all_have(weights)
        if not is_same:
            fix = "load the same model in each, or seed them alike"
            raise ModelError("the ranks compiled different models or weights", fix=fix)

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes:
        raise UnsupportedError("ranks cannot be profiled", fix="profile the mesh in one process")

    def _cut(self, batch: range, arena: Callable[[int], int]) -> list[range]:
        """One slice for each row that has a sample."""
        return [row for row in pieces(len(batch), self.rows) if row]

    def _local_graph(self) -> Graph:
        return rank_graph(self.partition, self._ranks, self._row)

    def _run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        pairs = zip(arguments, self.graph.inputs, strict=True)
        shared = (x for x, it in pairs if not isinstance(it.op, ops.Pages))
        with self._ranks.in_step():
            if not self._all_have(shared):
                fix = "make the same calls in each, and seed them alike"
                raise InputError("the ranks were given different inputs", fix=fix)
            if slices := self._slices(sizes):
                return self._run_slices(arguments, slices)
            return self._inner.run(arguments, sizes)

    def _run_slices(self, arguments: Sequence[Array], slices: Slices) -> list[Array]:
        """This row runs its own, and gets the results of the others."""
        types = [output.type for output in self.partition.graph.outputs]
        row = self._column.index(self._ranks.own)
        outputs, complaint = [np.empty(0, it.dtype) for it in types], ""
        if row < len(slices.spans):
            span, sizes = slices.spans[row]
            try:
                outputs = self._inner.run(slices.samples.sliced(arguments, span), sizes)
            except InputError as error:  # only this row has seen the bad sample
                complaint = str(error)
        for text in self._ranks.gather(np.frombuffer(complaint.encode(), U8), self._column):
            if text.size:
                raise InputError(text.tobytes().decode())

        def joined(own: Array, type_: TensorType, axis: int | None) -> Array:
            shapes = [
                [evaluate(size, dict(sizes)) for size in type_.shape] for _, sizes in slices.spans
            ]
            idle = [[0]] * (self.rows - len(shapes))
            parts = self._ranks.gather(own, self._column, shapes + idle)[: len(shapes)]
            return parts[0] if axis is None else np.concatenate(parts, axis)

        return [*map(joined, outputs, types, slices.samples.output_axes)]

    def _all_have(self, arrays: Iterable[Array]) -> bool:
        """Other values would give a wrong answer in silence, and other sizes make Gloo abort."""
        summary = xxhash.xxh3_64(self._plan_text.encode())
        for array in arrays:
            summary.update(str(array.shape).encode())
            summary.update(bytes_of(array))
        own = np.frombuffer(summary.digest(), U8)
        digests = self._ranks.gather(own, self._everyone, [own.shape] * len(self._everyone))
        return all(np.array_equal(digest, own) for digest in digests)
