"""What a program takes, as JSON."""

from contextlib import suppress
from typing import Any

from tilecast.errors import UnsupportedError
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import symbols_in
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.signature import Guard, Signature, guards_of
from tilecast.runtime.tcast.values import expect, list_of, read_size, read_value, typed, write_value


def write_signature(signature: Signature) -> dict[str, Any]:
    defaults = {}
    for name, default in signature.parameters.defaults.items():
        with suppress(UnsupportedError):  # no caller of a loaded program has that object to pass
            defaults[name] = write_value(default)
    return {
        "positional": signature.parameters.positional,
        "variadic": signature.parameters.variadic,
        "defaults": defaults,
        "tensors": [*signature.tensors],
        "fixed": {name: write_value(value) for name, value in signature.fixed.items()},
        "guards": [[write_value(guard.margin), guard.requirement] for guard in signature.guards],
        "written": [*signature.written],
    }


def read_signature(data: Any, graph: Graph) -> Signature:
    """The guards that keep kernels inside their buffers come from the graph, not from the file."""
    variadic = data["variadic"] and typed(data["variadic"], str)
    defaults, fixed = (
        {name: read_value(value) for name, value in typed(data[part], dict).items()}
        for part in ("defaults", "fixed")
    )
    parameters = Parameters(tuple(list_of(data["positional"], str)), variadic, defaults)
    names = list_of(data["tensors"], str)
    expect(len({*names}) == len(names) <= len(graph.inputs), "the inputs lack names")
    tensors = {name: parameter.type for name, parameter in zip(names, graph.inputs, strict=False)}

    given = symbols_in(*(size for type_ in tensors.values() for size in type_.shape))
    symbols = {it.name: it for it in given}
    guards = [
        Guard(read_size(margin, symbols), typed(need, str)) for margin, need in data["guards"]
    ]
    guards += guards_of(graph)
    written = list_of(data.get("written", []), str)  # older files do not say
    expect({*written} <= {*names}, "an unknown input is written to")
    signature = Signature(parameters, tensors, fixed, (), written).with_guards(
        dict.fromkeys(guards)
    )
    expect(all(symbols_in(it.margin) <= given for it in signature.guards), "a size has no source")
    return signature
