"""One rank's part of a graph on a mesh. Every rank gets all the inputs, and all the outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import xxhash

from tilecast.backends.mesh.exchanges import BATON, rank_graph
from tilecast.backends.mesh.executable import BackEnd, MeshExecutable
from tilecast.errors import InputError, ModelError, UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import U8, Array
from tilecast.ir.graph import Graph
from tilecast.ir.ops.sources import weight_names
from tilecast.ir.sizes import evaluate
from tilecast.options import Options
from tilecast.passes.samples import Samples
from tilecast.passes.sharding.report import describe_collectives
from tilecast.runtime.files import bytes_of
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.profile import StepTimes
from tilecast.runtime.ranks import core_share
from tilecast.runtime.signature import Sizes
from tilecast.runtime.weights import Reader


class RankExecutable(MeshExecutable):
    def __init__(
        self, graph: Graph, source: Reader, mesh: Mesh, options: Options, back_end: BackEnd
    ) -> None:
        assert mesh.ranks is not None
        self._ranks, own = mesh.ranks, mesh.ranks.own
        self._everyone, self._row = mesh.group_of(own, None), mesh.group_of(own, -1)
        self._column = mesh.group_of(own, 0) if len(mesh.shape) == 2 else (own,)
        super().__init__(
            graph, mesh, replace(options, threads=options.threads or core_share()), back_end
        )

        self._plan_text = "".join(describe_collectives(self.partition))
        weights = (source(name) for name in sorted(weight_names(graph)))
        with self._ranks.in_step():
            is_same = self._all_have(weights)
        if not is_same:
            fix = "load the same model in each, or seed them alike"
            raise ModelError("the ranks compiled different models or weights", fix=fix)

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes:
        raise UnsupportedError("ranks cannot be profiled", fix="profile the mesh in one process")

    def _find_samples(self, graph: Graph, options: Options) -> Samples | None:
        """Beam search moves state from one sample to another, so every row needs all of it."""
        has_state = any(isinstance(it.op, ops.State) for it in graph.inputs)
        return None if has_state else super()._find_samples(graph, options)

    def _local_graph(self) -> Graph:
        return rank_graph(self.partition, self._ranks, self._row)

    def _run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        pairs = zip(arguments, self.graph.inputs[1:], strict=True)
        shared = (x for x, it in pairs if not isinstance(it.op, ops.History))
        with self._ranks.in_step():
            if not self._all_have(shared):
                fix = "make the same calls in each, and seed them alike"
                raise InputError("the ranks were given different inputs", fix=fix)
            if self.samples is None:
                return self._run_row(arguments, sizes)
            return self._run_slices(self.samples, arguments, sizes)

    def _run_row(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        return self._inner.run([BATON, *arguments], sizes)[: len(self.partition.graph.outputs)]

    def _run_slices(
        self, samples: Samples, arguments: Sequence[Array], sizes: Sizes
    ) -> list[Array]:
        spans, row = self._spans(sizes, self.rows), self._column.index(self._ranks.own)
        types = [it.type for it in self.partition.graph.outputs]
        outputs, complaint = [np.empty(0, it.dtype) for it in types], ""
        try:
            if row < len(spans):
                span = spans[row]
                outputs = self._run_row(
                    samples.sliced(arguments, span), self._sizes_of(span, sizes)
                )
        except InputError as error:  # only this row has seen the bad sample
            complaint = str(error)
        for text in self._ranks.gather(np.frombuffer(complaint.encode(), U8), self._column):
            if text.size:
                raise InputError(text.tobytes().decode())

        known = [dict(self._sizes_of(span, sizes)) for span in spans]
        idle = [[0]] * (self.rows - len(spans))
        gathered = []
        for output, type_ in zip(outputs, types, strict=True):
            shapes = [[evaluate(size, it) for size in type_.shape] for it in known]
            gathered.append(self._ranks.gather(output, self._column, shapes + idle)[: len(spans)])
        return samples.joined(list(zip(*gathered, strict=True)))

    def _all_have(self, arrays: Iterable[Array]) -> bool:
        """Other values would give a wrong answer in silence, and other sizes make Gloo abort."""
        summary = xxhash.xxh3_64(self._plan_text.encode())
        for array in arrays:
            summary.update(str(array.shape).encode())
            summary.update(bytes_of(array))
        own = np.frombuffer(summary.digest(), U8)
        digests = self._ranks.gather(own, self._everyone, [own.shape] * len(self._everyone))
        return all(np.array_equal(digest, own) for digest in digests)
