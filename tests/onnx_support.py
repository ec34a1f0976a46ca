"""Small ONNX models, and their comparison with ONNX Runtime. They need no torch."""

import numpy as np
import onnx
import onnxruntime
from graph_support import assert_close
from onnx import helper, numpy_helper

import tilecast as tc
from tilecast.frontends.onnx.sources import import_onnx
from tilecast.ir.interpreter import interpret

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return RANDOM.integers(low, high, shape).astype(dtype)


def parsed(text, opset=18, **initializers):
    """`text` is a graph in ONNX's own syntax, from its inputs on, and then any functions."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    tensors = (numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    model.graph.initializer.extend(tensors)
    return model


def one_node(kind, *operands, outputs=1, opset=18, free=1, **attributes):
    """A model and its inputs, which are the first `free` operands. The rest are initializers."""
    names = ["" if x is None else f"in{at}" for at, x in enumerate(operands)]
    arrays = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    inputs = {name: arrays.pop(name) for name in names[:free] if name}
    model = parsed("() => () {}", opset, **arrays)
    domain, _, kind = kind.rpartition(".")
    results = [f"out{at}" for at in range(outputs)] if isinstance(outputs, int) else outputs
    model.graph.node.append(helper.make_node(kind, names, results, domain=domain, **attributes))
    for name, x in inputs.items():
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
    return model, inputs


def saved(model, folder, **options):
    onnx.save(model, path := folder / "model.onnx", **options)
    return path


def reference(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    return lambda **inputs: session.run(None, inputs)


def interpreted(model):
    """The translation alone, which is quick. Other tests hold kernels to the interpreter."""
    imported = import_onnx(model, None, None, None)

    def run(**inputs):
        call = imported.signature.bind((), inputs)
        return interpret(imported.graph, call.arrays, imported.weights.get, dict(call.sizes))

    return run


def assert_matches_onnx_runtime(model, *feeds, run=tc.compile, tolerance=None):
    program, expected = run(model), reference(model)
    for feed in feeds:
        for ours, theirs in zip(program(**feed), expected(**feed), strict=True):
            assert_close(np.asarray(ours), theirs, tolerance)
    return program
