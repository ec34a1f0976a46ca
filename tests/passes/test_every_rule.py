"""Each rewrite rule by itself, on its row of rule_cases.py. Rules are found in the source."""

import ast
import importlib
import inspect
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from graph_support import assert_close, random_arguments, sizes_of
from rule_cases import CASES

import tilecast
from tilecast.backends.cpu.targets import PORTABLE
from tilecast.backends.cuda.ops import CudnnConvolution, FlashAttention, MergeSort
from tilecast.ir import ops
from tilecast.ir.graph import Value, rebuild
from tilecast.ir.interpreter import interpret
from tilecast.ir.structure import structure_of
from tilecast.passes.rewrite import Rule, rewrite
from tilecast.runtime.options import Options

PACKAGE = Path(tilecast.__file__).parent


@dataclass(frozen=True)
class Definition:
    name: str
    module: str
    holder: str  # the module's name for the rule, or for the function that builds it
    can_decline: bool

    def rule(self, options):
        held = getattr(importlib.import_module(self.module), self.holder)
        if not isinstance(held, Rule):
            given = {"target": PORTABLE, "options": options, "grids": {}}
            given["native"] = {ops.Activation("gelu")}
            held = held(*(given[name] for name in inspect.signature(held).parameters))
        rules = [held] if isinstance(held, Rule) else held
        return next(rule for rule in rules if rule.name == self.name)


def is_rule(node):
    calls = (it for it in getattr(node, "decorator_list", ()) if isinstance(it, ast.Call))
    return any(ast.unparse(call.func).split(".")[-1] in ("rule", "matching") for call in calls)


def definitions():
    for path in sorted(PACKAGE.rglob("*.py")):
        source = path.read_text()
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for holder in ast.parse(source).body if "rule" in source or "matching" in source else ():
            for node in filter(is_rule, ast.walk(holder)):
                yield Definition(
                    node.name, module, holder.name, ast.unparse(node.returns) != "Value"
                )


DEFINITIONS = list(definitions())
each_rule = pytest.mark.parametrize(
    "definition", [it for it in DEFINITIONS if it.name in CASES], ids=lambda it: it.name
)


def rewritten(definition, graph):
    """The graph after the rule alone, and each answer that the rule gave."""
    rule, answers = definition.rule(Options(precision=CASES[definition.name].precision)), []

    def ask(value):
        answers.append(rule.replace(value))
        return answers[-1]

    return rewrite(graph, [replace(rule, replace=ask)]), answers


def as_shared_op(node, operands):
    """What the GPU's ops stand for, since they have no meaning in NumPy."""
    match op := node.op:
        case CudnnConvolution():
            return [op.convolution(operands[0], ops.moved(operands[1], 0, -1))]
        case FlashAttention():
            return [op.attention(*map(ops.widen, operands))]
        case MergeSort():
            order = ops.Sort(op.precedes, op.axis, operands[0].shape[-1])(*operands)
            return [ops.broadcast(order, node.result.shape)]
    return None


def assert_same_outputs(after, before):
    sizes = sizes_of(5, 6)
    arguments = random_arguments(before, sizes)
    results = (
        interpret(rebuild(it, as_shared_op), arguments, sizes=sizes) for it in (after, before)
    )
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


def test_every_rule_has_a_row_and_a_name_of_its_own():
    assert sorted(definition.name for definition in DEFINITIONS) == sorted(CASES)


@each_rule
def test_a_hit_is_rewritten(definition):
    case = CASES[definition.name]
    after, _ = rewritten(definition, case.hit)
    computed = (node for node in after.nodes if not isinstance(node.op, ops.Input | ops.Constant))
    names = " ".join(node.op.name for node in computed)
    assert structure_of(after) != structure_of(rewrite(case.hit, []))
    assert fnmatchcase(names, case.leaves), names
    assert_same_outputs(after, case.hit)


@each_rule
def test_a_near_miss_is_left(definition):
    miss = CASES[definition.name].miss
    after, answers = rewritten(definition, miss)
    assert answers or not definition.can_decline, "the graph has no op that the rule looks at"
    assert [answer for answer in answers if isinstance(answer, Value)] == []
    assert_same_outputs(after, miss)
