"""What export makes of a module, and what is refused."""

import logging
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from support import as_module, assert_matches_torch, assert_same_results
from tiny_models import bert, bert_config, from_config, tokens
from torch import nn

import tilecast as tc


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_bert_runs_on_the_fused_kernels(attention):
    hidden = tokens(3, 70)
    hidden["attention_mask"][1] = 0
    program = assert_matches_torch(
        bert(attn_implementation=attention), tokens(1, 9), hidden, tokens(2, 1)
    )
    steps = program.explain()
    assert steps.count("packed_attention") == 2 and steps.count("packed_matmul add gelu") == 2
    assert "softmax" not in steps and "s1, s1" not in steps


def test_a_position_table_read_by_value_is_checked():
    model = transformers.RobertaModel(
        transformers.RobertaConfig(**bert_config().to_diff_dict() | {"model_type": "roberta"})
    )
    program = assert_matches_torch(model, tokens(1, 9), tokens(2, 30))
    with pytest.raises(
        tc.InputError, match=r"index \d+ is outside a table of 160.*length of 'input_ids'"
    ):
        program(**tokens(1, 170))


def test_one_tensor_passed_twice_is_two_inputs():
    x = torch.randn(2, 3)
    assert_matches_torch(lambda a, b: a - 2 * b, (x, x), (x, x + 1))


def test_nested_inputs_and_outputs():
    def model(pair, named):
        return {"sum": pair[0] + pair[1], "rest": [named["x"] * 2, None, (3,)]}

    x = torch.randn(2, 3)
    assert_matches_torch(model, ([x, x + 1], {"x": x + 2}))


def test_plain_arguments_are_checked():
    x = torch.randn(2, 3)
    program = assert_matches_torch(lambda x, scale: x * scale, (x, 2))
    with pytest.raises(tc.InputError, match="was compiled as 2"):
        program(x, 3)


@pytest.mark.parametrize(
    "model", [lambda x: x * 2 if x.shape[0] == 1 else x + 1, lambda x: x.squeeze()]
)
@pytest.mark.parametrize(("batch", "other"), [(1, 3), (3, 1)])
def test_a_model_that_treats_one_specially_is_never_wrong(model, batch, other):
    program = assert_matches_torch(model, (torch.randn(batch, 4),), (torch.randn(batch, 5),))
    with pytest.raises(tc.InputError, match=f"has size {other} on axis 0"):
        program(torch.randn(other, 4))


@pytest.mark.parametrize(("batch", "other"), [(1, 3), (3, 1)])
def test_a_product_of_sizes_may_be_one_if_that_changes_nothing(batch, other):
    def model(x, factor):
        return x * factor if x.shape[0] * (x.shape[1] // 4) == 1 else x

    example, others = torch.randn(batch, 4), torch.randn(other, 4)
    assert_matches_torch(model, (example, 1), (others, 1))
    with pytest.raises(tc.InputError, match=f"has size {other} on axis 0"):
        assert_matches_torch(model, (example, 2))(others, 2)


def test_a_branch_on_size_is_guarded():
    program = assert_matches_torch(
        lambda x: x * 2 if x.shape[0] > 4 else x, (torch.ones(6),), (torch.ones(5),)
    )
    with pytest.raises(tc.InputError, match="has size 4 on axis 0; the program takes 5 or more"):
        program(torch.ones(4))


def test_a_size_that_the_model_fixes_is_named():
    with pytest.raises(tc.InputError, match="'input' has size 5 on axis 1; the program takes 4"):
        tc.compile(nn.Linear(4, 2), (torch.ones(1, 4),))(torch.ones(1, 5))


def test_sizes_that_must_divide():
    def pairs(x):
        return x.view(-1, 2).sum(1)

    with pytest.raises(tc.InputError, match="has size 7"):
        assert_matches_torch(pairs, (torch.randn(6),), (torch.randn(10),))(torch.randn(7))


def test_all_unsupported_ops_are_listed_with_their_modules():
    first, second = (
        as_module(lambda x: torch.linalg.inv(x)),
        as_module(lambda x: torch.special.zeta(x, x)),
    )
    with pytest.raises(tc.UnsupportedError, match=r"linalg_inv.* in first \(.*zeta.* in second \("):
        tc.compile(nn.Sequential(OrderedDict(first=first, second=second)), (torch.eye(3),))


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (nn.Dropout(), (torch.ones(3),), r"training mode; call \.eval\(\)"),
        (nn.BatchNorm1d(3), (torch.ones(2, 3),), r"\.eval\(\)"),
        (as_module(lambda x: x if x.sum() > 0 else -x), (torch.ones(3),), "cannot trace"),
        (nn.Linear(4, 2), (torch.ones(2, 3),), "cannot trace Linear"),
        (nn.Linear(4, 2), {"x": torch.ones(2, 4)}, "does not fit Linear.forward"),
        (nn.Linear(4, 2), None, "pass a tuple"),
        (nn.Linear(4, 2, device="meta"), (torch.ones(2, 4),), "meta"),
        (nn.Identity(), (object(),), "'input' is object"),
        (nn.Identity(), (torch.ones(2, dtype=torch.complex64),), "complex64"),
        (torch.relu, (torch.ones(2),), "pass a torch.nn.Module"),
    ],
)
def test_what_cannot_be_compiled_says_why(model, inputs, message):
    with pytest.raises(tc.Error, match=message):
        tc.compile(model, inputs)


def test_threads_that_compile_one_model_leave_the_process_as_it_was():
    def state():
        return sys.stderr, logging.root.manager.disable, model.config.use_cache

    model, inputs = from_config("gpt2"), tokens(2, 5)
    before = state()
    with ThreadPoolExecutor(2) as pool:
        programs = list(pool.map(lambda _: tc.compile(model, inputs), range(2)))
    assert state() == before
    for program in programs:
        assert_same_results(program(**inputs)[0], model(**inputs)[0])


def test_a_write_through_a_repeated_view_is_seen():
    def model(x):
        a, b = x + 1, x + 1
        rows = a.t(), b.t()
        rows[1].mul_(2)
        return a, b, rows

    assert_matches_torch(model, (torch.randn(2, 3),), (torch.randn(4, 5),))


def test_inputs_that_land_in_kwargs_keep_symbolic_sizes():
    class Open(nn.Linear):
        def forward(self, x, scale=1, **kwargs):
            return super().forward(x) * scale + kwargs["shift"]

    def inputs(rows):
        return {"shift": torch.randn(rows, 2), "x": torch.randn(rows, 3), "idle": torch.ones(rows)}

    model = Open(3, 2)
    assert_matches_torch(model, inputs(1), inputs(5))
    assert "forward" not in vars(model)
