"""Finds the padding mask among a graph's inputs, and ties its sizes to the tokens'."""

from tilecast.errors import OptionError
from tilecast.ir import ops
from tilecast.ir.graph import Graph, Value
from tilecast.ir.sizes import Size, Symbol, as_symbol


def find_mask(graph: Graph, name: str) -> Value:
    by_name = {value.op.label: value for value in graph.inputs if isinstance(value.op, ops.Input)}
    if name not in by_name:
        problem = f"skip_padding needs the input {name!r}"
        raise OptionError(problem, fix=f"name the mask with mask=, one of {', '.join(by_name)}")
    mask = by_name[name]
    if mask.rank != 2 or mask.shape[1] == 1:
        problem = f"the mask {name!r} is {mask.type}"
        raise OptionError(problem, fix="give one of batch by length, with a length over 1")
    return mask


def mask_ties(graph: Graph, name: str) -> dict[Symbol, Size]:
    """What the mask's own sizes must equal, where the model itself never compares them.

    The tokens are an input that has the mask's sizes, or else the first that could.
    """
    mask = find_mask(graph, name)
    candidates = []
    for tokens in (value for value in graph.inputs if value is not mask and value.rank >= 2):
        differing = [
            (own, it) for own, it in zip(mask.shape, tokens.shape, strict=False) if own != it
        ]
        ties = {unknown: it for own, it in differing if (unknown := as_symbol(own))}
        if len(ties) == len(differing):
            candidates.append(ties)
    if not candidates:
        raise OptionError(f"no other input has the batch and the length of the mask {name!r}")
    return {} if {} in candidates else candidates[0]
