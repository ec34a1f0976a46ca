"""A graph as steps on a GPU. They are queued one by one at first, and then replayed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial

import torch

from tilecast.backends.cuda.call import CallTensors
from tilecast.backends.cuda.ceilings import measure_ceilings
from tilecast.backends.cuda.device import Device, Fetch, Work, device_errors
from tilecast.backends.cuda.device_memory import OnDevice
from tilecast.backends.cuda.exchanges import exchange
from tilecast.backends.cuda.kernels.library import template_of
from tilecast.backends.cuda.layout import lay_out
from tilecast.backends.cuda.libraries import float32_sums, library_call
from tilecast.backends.cuda.lowering import lower
from tilecast.backends.cuda.report import Report
from tilecast.backends.cuda.schedule import (
    LaunchGroup,
    bucket_of_count,
    bucket_of_growing,
    count_of,
    growing_sizes,
    is_library_call,
    launch_groups,
)
from tilecast.backends.mesh.exchanges import Exchange
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.host import runs_on_host
from tilecast.ir.ops.jump import jump_of
from tilecast.ir.printer import describe
from tilecast.ir.sizes import Symbol, evaluate
from tilecast.ir.storage import body_of
from tilecast.passes.near_misses import describe_near_misses
from tilecast.runtime.device_memory import DeviceMemory
from tilecast.runtime.machine import usable_cores
from tilecast.runtime.memory import format_bytes
from tilecast.runtime.memory_plan import plan_memory
from tilecast.runtime.options import Options
from tilecast.runtime.profile import Ceilings, StepTimes
from tilecast.runtime.signature import Sizes
from tilecast.runtime.tensors import as_torch, to_numpy
from tilecast.runtime.weights.store import WeightStore

_REMEMBERED = 256  # layouts, and recordings
_FEWEST_RECORDED = 4  # steps. Fewer are launched in less time than their arguments take to copy


class CudaExecutable:
    def __init__(
        self,
        graph: Graph,
        store: WeightStore,
        device: Device,
        options: Options,
    ) -> None:
        """Threads only prepare weights."""
        self.device, self.threads = device, int(options.threads or usable_cores())
        self._optimised = graph
        self.graph, recipes = lower(graph, options)
        self.steps = [node for node in self.graph.nodes if isinstance(node.op, ops.Fused)]
        self._growing = growing_sizes(graph, self.steps)
        self._bodies = bodies = [body_of(step) for step in self.steps]
        self._templates = {
            at: template_of(body, self._growing)
            for at, body in enumerate(bodies)
            if not is_library_call(body) and not runs_on_host(body) and not jump_of(body)
        }
        self._groups = {it.steps.start: it for it in launch_groups(self.steps)}
        self._is_recorded = len(self.steps) >= _FEWEST_RECORDED
        self._counts = [count for body in bodies if (count := count_of(body))]
        plan = plan_memory(self.graph)
        self._layout = lru_cache(_REMEMBERED)(partial(lay_out, self.graph, plan))
        self.memory: DeviceMemory = OnDevice(device)
        self.weights = store.prepare(recipes, self.threads, self.memory)
        with device.turn():
            self._arena, self._report = device.arena(), Report(device, self.steps, self._growing)

    def arena_bytes(self, sizes: Sizes) -> int:
        return self._layout(self._planned(self._bounded(sizes)), ()).nbytes

    def ceilings(self) -> Ceilings:
        return measure_ceilings(self.device)

    def explain(self) -> str:
        kernels, calls = len(set(self._templates.values())), sum(map(is_library_call, self._bodies))
        summary = (
            f"{self.device.description}: {len(self.steps)} steps on {kernels} kernels and "
            f"{calls} library calls, {format_bytes(self.weights.nbytes)} of weights"
        )
        steps = (f"{at:5} {describe(step)}" for at, step in enumerate(self.steps))
        return "\n".join([summary, *steps, *describe_near_misses(self._optimised)])

    def run(self, arguments: Sequence[Array], sizes: Sizes) -> list[Array]:
        """Results that stay on the GPU may still be on their way, as with torch's own ops."""
        return self._call(arguments, sizes, self._replay if self._is_recorded else self._launch)

    def time_steps(self, arguments: Sequence[Array], sizes: Sizes) -> StepTimes:
        """Run the call one step at a time."""
        seconds, known = [0.0] * len(self.steps), dict(sizes)

        def time_each(group: LaunchGroup, call: CallTensors) -> None:
            with float32_sums():
                for at, work in zip(group.steps, self._bind(group, call), strict=True):
                    seconds[at] += self.device.seconds(work)
            known.update(call.sizes)

        self._call(arguments, sizes, time_each)
        return StepTimes(self.steps, seconds, known)

    def _call(
        self,
        arguments: Sequence[Array],
        sizes: Sizes,
        queue: Callable[[LaunchGroup, CallTensors], object],
    ) -> list[Array]:
        known, pending = self._bounded(sizes), None
        with self.device.turn():
            call = CallTensors(
                self.graph, self.weights, arguments, known, self.device, self._is_recorded
            )
            layout = self._layout(self._planned(known), tuple(call.held))
            self._arena.reserve(layout.nbytes)
            call.move_in(self._arena.block, layout.offsets)
            self._report.reset(known)
            at = 0
            while group := self._groups.get(at):
                if jump := jump_of(self._bodies[at]):
                    selectors = (int(call.tensor(operand)) for operand in self.steps[at].operands)
                    at += jump.distance_for(next(selectors, 0))
                    continue
                queue(group, call)
                at = group.steps.stop
                if group.is_reported:
                    fetched = self.device.fetch(self._report.pairs)
                    pending = partial(self._read_report, fetched, group, call)
                if pending and group.is_awaited:
                    pending()
                    pending = None
            results = call.results()
        if pending:
            with device_errors():
                pending()
        return results

    def _launch(self, group: LaunchGroup, call: CallTensors) -> Work:
        """Queue the steps one by one. The result does so again."""
        work = partial(_do_all, self._bind(group, call))
        work()
        return work

    def _replay(self, group: LaunchGroup, call: CallTensors) -> None:
        """Steps are recorded when they come a second time: many shapes come only once.

        A recording that fails is tried again at the fourth time, the eighth, and so on.
        """
        recordings = self._arena.recordings.setdefault(self, {})
        addresses = ((it, tensor.data_ptr()) for it, tensor in call.held.items())
        key: Hashable = group, self._planned(call.sizes), *addresses
        known = recordings.pop(key, 0)
        if isinstance(known, int):
            work, known = self._launch(group, call), known + 1
            if known > 1 and known.bit_count() == 1 and not group.is_on_host:
                known = self.device.record(work) or known
        else:
            known()
        recordings[key] = known  # last, as the most recently used
        if len(recordings) > _REMEMBERED:
            del recordings[next(iter(recordings))]

    def _bind(self, group: LaunchGroup, call: CallTensors) -> list[Work]:
        """Each step with its tensors and sizes. Kernels that are new are compiled."""
        planned = dict(self._planned(call.sizes))
        used = {self._templates[at] for at in group.steps if at in self._templates}
        variants = {template: template.at(planned) for template in used}
        launchers = self.device.launchers({it for it, programs in variants.values() if programs})

        def bind(at: int) -> Work:
            step, body = self.steps[at], self._bodies[at]
            tensors = [call.tensor(it) for it in (*step.operands, *step.results)]
            if group.is_on_host:
                return partial(_run_on_host, body, tensors, call.sizes)
            if at not in self._templates:
                return library_call(self.device, body, tensors)
            template = self._templates[at]
            variant, programs = variants[template]
            sizes = (self._report.sizes.get(size, planned[size]) for size in template.sizes)
            arguments = [*tensors, self._report.part(at), *sizes]
            launches = [[*arguments, *it] for it in template.launches(planned) if programs]
            return lambda: [launchers[variant](programs, it) for it in launches]

        return [*map(bind, group.steps)]

    def _read_report(self, fetched: Fetch, group: LaunchGroup, call: CallTensors) -> None:
        """Raise for the first check that failed, and take in the count that the group found."""
        counts = self._report.read(fetched(), call.sizes)
        if count := count_of(self._bodies[group.steps[-1]]):
            call.sizes[count] = bucket_of_count(counts[count], call.sizes[count])

    def _bounded(self, sizes: Sizes) -> dict[Symbol, int]:
        """With each size that a step will find in the data at its bound."""
        known = dict(sizes)
        for count in self._counts:
            assert count.high is not None
            known[count] = evaluate(count.high, known)
        return known

    def _planned(self, known: dict[Symbol, int]) -> Sizes:
        """The sizes that memory and recordings are planned for."""
        return tuple(
            (it, bucket_of_growing(n) if it in self._growing else n) for it, n in known.items()
        )


def _do_all(steps: Sequence[Work]) -> None:
    with float32_sums():
        for step in steps:
            step()


def _run_on_host(body: Graph, tensors: Sequence[torch.Tensor], sizes: dict[Symbol, int]) -> None:
    if isinstance(op := body.outputs[0].op, Exchange):
        *own, out = tensors
        exchange(op.with_sizes(sizes), out, *own)
        return
    operands = [to_numpy(it, "an operand") for it in tensors[: len(body.inputs)]]
    results = interpret(body, operands, sizes=sizes)
    for tensor, result in zip(tensors[len(operands) :], results, strict=True):
        tensor.copy_(as_torch(result, result.dtype))
