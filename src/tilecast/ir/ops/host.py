"""Ops that no kernel is generated for."""

from dataclasses import dataclass

from tilecast.ir.graph import Graph, Op


@dataclass(frozen=True)
class Unfused(Op):
    """An op that is a step of its own. It may have several results."""


@dataclass(frozen=True)
class HostOp(Unfused):
    """A step that runs `reference` on the host.

    `reference` must leave its operands as they are, and must not call a compiled program.
    """


def runs_on_host(body: Graph) -> bool:
    """Whether a fused region is a host step."""
    return isinstance(body.outputs[0].op, HostOp)
