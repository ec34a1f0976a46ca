"""From what exporters leave on a node to its place in the model."""

import re

import onnx

from tilecast.ir.graph import Origin

_SCOPES = "pkg.torch.onnx.name_scopes"  # as in ['', 'encoder', 'encoder.layer.0', 'linear']


def origin_of(node: onnx.NodeProto, caller: Origin) -> Origin:
    """The layer comes from those scopes, or else from a name such as /encoder/layer.0/MatMul."""
    *scopes, own = str(node.name).split("/")
    module = ".".join(filter(None, scopes))
    for entry in node.metadata_props:
        if entry.key == _SCOPES:
            module = "".join(re.findall(r"'([^']*)'", str(entry.value))[-2:-1])
    return Origin(module or caller.module, caller.line or own or str(node.op_type))
