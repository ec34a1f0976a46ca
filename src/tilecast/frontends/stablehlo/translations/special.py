"""Special functions, by the formulas into which jaxlib itself expands them."""

from functools import cache

from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir

from tilecast.frontends.stablehlo.reading import run_passes
from tilecast.frontends.stablehlo.translations.registry import MlirOp, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, DType, mlir_name
from tilecast.ir.graph import Graph, TensorType, Value
from tilecast.ir.ops.scalars import lifted
from tilecast.ir.ops.sources import parameters

_EXPANDED = "bessel_i1e digamma erf_inv lgamma mulhi next_after polygamma zeta"


@translates(*(f"chlo.{name}" for name in _EXPANDED.split()))
def expand(op: MlirOp, *operands: Value) -> Value:
    formula = _expansion(op, op.name, operands[0].dtype, len(operands))
    return lifted(formula, *op.alike(*operands))[0]


def folded_back(op: MlirOp, select: Value) -> Value:
    """Portable artifacts have erfc spelled out, which would hide a GELU from the passes."""
    condition = select.operands[0]
    is_likely = condition.op.name == "less" and condition.operands[0].op.name == "abs"
    if not is_likely or select.dtype != F32 or select.rank == 0:  # the formula itself is scalar
        return select
    formula = _expansion(op, "chlo.erfc", F32, 1)
    found: dict[Value, Value] = {}
    if not _is_instance(select, formula.outputs[0], found):
        return select
    return ops.elementwise("erfc", found[formula.inputs[0]])


def _expansion(op: MlirOp, name: str, dtype: DType, arity: int) -> Graph:
    function = _expanded(name, dtype, arity).body.operations[0]
    inputs = parameters([TensorType(dtype, ())] * arity)
    return Graph(inputs, tuple(op.importer.run(function.regions[0].blocks[0], inputs)))


@cache
def _expanded(name: str, dtype: DType, arity: int) -> ir.Module:
    scalar = f"tensor<{mlir_name(dtype)}>"
    names, types = [f"%x{at}" for at in range(arity)], [scalar] * arity
    text = f"""func.func @main({", ".join(f"{it}: {scalar}" for it in names)}) -> {scalar} {{
        %y = "{name}"({", ".join(names)}) : ({", ".join(types)}) -> {scalar}
        return %y : {scalar}
    }}"""
    module = ir.Module.parse(text, make_ir_context())
    run_passes(module, "func.func(chlo-legalize-to-stablehlo)")
    return module


def _is_instance(value: Value, scalar: Value, found: dict[Value, Value]) -> bool:
    """Whether `value` applies the formula of `scalar` to tensors, which are noted in `found`."""
    if isinstance(scalar.op, ops.Input):
        return found.setdefault(scalar, value) is value
    while isinstance(value.op, ops.Broadcast):
        (value,) = value.operands
    return value.op == scalar.op and all(
        _is_instance(own, other, found)
        for own, other in zip(value.operands, scalar.operands, strict=True)
    )
