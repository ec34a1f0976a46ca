"""From MLIR's locations, in which JAX keeps its name stack, to places in the model."""

import os
import re
from collections.abc import Iterable

from jaxlib.mlir import ir

from tilecast.ir.graph import Origin

# Parts of a name stack that name no module: transformations, control flow and einsum formulas.
_NOT_A_MODULE = re.compile(r"p?jit\(.*|while|body|cond|branch_\d+_fun|.*->.*")
_TRANSFORMED = re.compile(r"^(\w+\()+|\)+$")  # as in vmap(Encoder)


def origin_of(location: ir.Location, caller: Origin) -> Origin:
    """A called function's name stack starts where its caller's ends."""
    *scopes, _primitive = name_of(location).split("/")
    module = ".".join(filter(None, [caller.module, module_of(scopes)]))
    return Origin(module, line_of(location) or caller.line)


def module_of(scopes: Iterable[str]) -> str:
    names = (_TRANSFORMED.sub("", it) for it in scopes if not _NOT_A_MODULE.fullmatch(it))
    return ".".join(filter(None, names))


def name_of(location: ir.Location) -> str:
    if isinstance(location, ir.CallSiteLoc):
        return name_of(location.caller)
    if not isinstance(location, ir.NameLoc):
        return ""
    is_kind = location.name_str.endswith(":")  # of op, wrapped around its name stack
    return name_of(location.child_loc) if is_kind else location.name_str


def line_of(location: ir.Location) -> str:
    """The innermost frame."""
    while isinstance(location, ir.NameLoc | ir.CallSiteLoc):
        location = location.child_loc if isinstance(location, ir.NameLoc) else location.callee
    if not isinstance(location, ir.FileLineColLoc):
        return ""
    return f"{os.path.basename(location.filename)}:{location.start_line}"
