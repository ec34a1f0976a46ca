"""The back end of `torch.compile(model, backend="tilecast")`.

Dynamo passes weights as arguments. A program needs them packed ahead of time, so they are compiled
in, and each call checks that they are still the same.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilecast.compiler import check_device, compile_into
from tilecast.errors import OptionError, UnsupportedError
from tilecast.frontends.keywords import options_from
from tilecast.frontends.pytorch.dynamo_results import ResultLayouts
from tilecast.frontends.registry import CompileRequest
from tilecast.runtime.concurrency import ReentrantMutex
from tilecast.runtime.module import Module
from tilecast.runtime.options import Options
from tilecast.runtime.program import Program
from tilecast.runtime.specialisation import Specialisations
from tilecast.runtime.weights.watch import TensorWatch


def backend(
    graph: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `tilecast.compile`. Results carry no gradients."""
    if mode is not None:
        raise OptionError(f"mode={mode!r} is for torch's own back end", fix="leave it out")
    if any(isinstance(value, torch.Tensor) and value.is_cuda for value in inputs):
        problem = "the back end of torch.compile takes only tensors on the CPU"
        raise UnsupportedError(problem, fix="use tilecast.compile with device='cuda'")
    chosen = options_from(options or {})
    check_device(chosen)
    return _Runner(graph, inputs, chosen).run


class _Compiled:
    """The programs on one module's weights, by their plain arguments, which are compiled in."""

    def __init__(self, weights: Sequence[torch.Tensor], options: Options) -> None:
        self.watch, self.module = TensorWatch(weights), Module(options)
        self.programs = Specialisations[tuple[str, ...], Program]()


class _Runner:
    def __init__(self, graph: GraphModule, inputs: Sequence[Any], options: Options) -> None:
        self.graph, self.options = graph, options
        nodes = graph.graph.find_nodes(op="placeholder")
        traced = [node.meta["example_value"] for node in nodes]
        tensors = [at for at, node in enumerate(nodes) if _is_tensor(node)]
        if any(_version(traced[at]) for at in tensors):
            problem = "the model writes to its inputs or buffers, which a program never does"
            raise UnsupportedError(problem, fix="call .eval() on it, and clone what it changes")
        self.weights = [at for at in tensors if _is_weight(inputs[at])]
        self.tensors = [at for at in tensors if at not in self.weights]
        axes = {
            size.node.expr: (at, axis)
            for at in self.tensors
            for axis, size in enumerate(traced[at].shape)
            if isinstance(size, torch.SymInt)
        }
        # Dynamo also passes sizes. Reading them from their tensors keeps them symbolic.
        self.sizes = {
            at: axes[it.node.expr]
            for at, it in enumerate(traced)
            if isinstance(it, torch.SymInt) and it.node.expr in axes
        }
        self.plain = [at for at in range(len(traced)) if at not in (*tensors, *self.sizes)]
        self.compiled: dict[tuple[int, ...], _Compiled] = {}
        self.layouts, self.lock = ResultLayouts(graph), ReentrantMutex()

    def run(self, *arguments: Any) -> Any:
        tensors = [arguments[at] for at in self.tensors]
        plain = tuple(repr(_unboxed(arguments[at])) for at in self.plain)

        def compile(_: Sequence[Program]) -> Program:
            return compile_into(compiled.module, CompileRequest(_Bound(self, arguments), tensors))

        with self.lock.held:
            compiled = self._compiled_for([arguments[at] for at in self.weights])
            # Export may fix a size that Dynamo left free.
            program, call = compiled.programs.choose(
                plain, lambda it: it._bind(tensors, {}), compile
            )
        return self.layouts.restored(program._run(call), arguments)

    def _compiled_for(self, weights: list[torch.Tensor]) -> _Compiled:
        """Dynamo shares one graph between modules of one class."""
        key = tuple(map(id, weights))
        if key not in self.compiled:
            for weight in weights:
                weakref.finalize(weight, self.compiled.pop, key, None)
        elif self.compiled[key].watch.is_current(weights):
            return self.compiled[key]
        self.compiled[key] = _Compiled(weights, self.options)
        return self.compiled[key]


class _Bound(torch.nn.Module):  # type: ignore[misc]
    """Dynamo's graph as a module that owns its weights, and takes only the other tensors."""

    def __init__(self, runner: _Runner, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.runner, self.graph = runner, runner.graph
        self.plain = {at: _boxed(arguments[at]) for at in runner.plain}
        for at in runner.weights:
            self.register_buffer(f"weight{at}", arguments[at].detach())

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = self.plain | dict(zip(self.runner.tensors, inputs, strict=True))
        given |= {at: getattr(self, f"weight{at}") for at in self.runner.weights}
        given |= {at: given[owner].shape[axis] for at, (owner, axis) in self.runner.sizes.items()}
        return self.graph(*(given[at] for at in sorted(given)))


def _is_tensor(node: Node) -> bool:
    """Dynamo passes a float as a tensor, on which the graph only calls `item`."""
    is_number = {user.target for user in node.users} == {"item"}
    return isinstance(node.meta["example_value"], torch.Tensor) and not is_number


def _unboxed(argument: Any) -> Any:
    return argument.item() if isinstance(argument, torch.Tensor) else argument


def _boxed(argument: Any) -> Any:
    """In a box that export sees through, so that the number is compiled in."""
    number = _unboxed(argument)
    return argument if number is argument else SimpleNamespace(item=lambda: number)


def _is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
