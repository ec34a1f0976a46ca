"""Collectives between two spawned processes, each of which knows what the other holds."""

import subprocess
import sys

import pytest
import torch_atb as atb

import tilecast as tc

SCRIPT = """
import torch, torch_atb as atb, tilecast as tc
from torch.testing import assert_close

def work(rank):
    torch.manual_seed(0)
    own = {"rank": rank, "rank_size": 2}
    xs, ws = torch.randn(2, 4, 6).half(), torch.randn(2, 6, 6).half()
    bytes_, shifts, scales = (ws * 9).to(torch.int8), torch.randn(6).half(), torch.rand(6).half()
    x, Linear = xs[rank], atb.LinearParallelParam
    products = (xs.double() @ ws.double().mT).sum(0)
    by_token = Linear(trans_weight=False, backend="lcoc", **own)
    by_token.quant_type = Linear.QuantType.QUANT_TYPE_PER_TOKEN
    steps = [
        (atb.AllGatherParam(**own), [x], xs),
        (atb.AllReduceParam(all_reduce_type="max", **own), [x], xs.amax(0)),
        (atb.ReduceScatterParam(**own), [x], xs.double().sum(0).chunk(2)[rank]),
        (atb.AllToAllParam(**own), [x], xs.chunk(2, 1)[rank].flatten(0, 1)),
        (
            atb.AllToAllParam(backend="lccl", transpose=True, **own),
            [x],
            xs.chunk(2, 2)[rank].flatten(0, 1),
        ),
        (Linear(has_residual=True, **own), [x, ws[rank], shifts], products + shifts),
        (
            Linear(backend="lcoc", type=Linear.ParallelType.LINEAR_REDUCE_SCATTER, **own),
            [x, ws[rank]],
            products.chunk(2)[rank],
        ),
        (
            Linear(backend="lcoc", type=Linear.ParallelType.ALL_GATHER_LINEAR, **own),
            [x, ws[rank]],
            xs.double().flatten(0, 1) @ ws[rank].double().T,
        ),
        (
            by_token,
            [x, bytes_[rank], shifts, scales, torch.arange(4.0)],
            (xs.double() @ ((bytes_ + shifts.double()) * scales)).sum(0) * torch.arange(4)[:, None],
        ),
    ]
    graph, inputs = atb.Builder("collectives"), []
    for param, operands, _ in steps:
        names = [graph.add_input(f"x{len(inputs) + at}") for at in range(len(operands))]
        graph.mark_output(graph.add_node(names, param).get_output(0))
        inputs += operands
    for result, (_, _, expected) in zip(graph.build().forward(inputs), steps, strict=True):
        assert_close(result, expected.half(), rtol=2**-8, atol=2**-8)

    try:
        atb.Operation(atb.AllGatherParam(**own)).forward([x[rank:]])
    except tc.InputError as error:
        print(error)
    target = x.clone()
    assert atb.Operation(atb.BroadcastParam(rank_root=1, **own)).forward([target]) == []
    assert torch.equal(target, xs[1])

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""


def test_every_collective(tmp_path):
    (tmp_path / "ranks.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "tilecast", "compat", "ranks.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the ranks hold tensors of different shapes") == 2


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "rank_size=0"),
        ({"rank": 2, "rank_size": 2}, "rank=2"),
        ({"rank_size": 2, "rank_table_file": "hosts.json"}, "hosts.json is not supported"),
        ({"rank_size": 2, "comm_mode": atb.COMM_MULTI_THREAD}, "THREAD is not supported"),
    ],
)
def test_refusals_name_their_cause(fields, words):
    with pytest.raises(tc.Error, match=words):
        atb.Operation(atb.AllGatherParam(**fields))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_does_not_wait_for_ever(rank, monkeypatch):
    monkeypatch.setattr(atb.ranks, "TIMEOUT", 0.2)
    with pytest.raises(tc.ResourceError, match="start all 2 ranks"):
        atb.ranks.communicator(rank, 2, "lonely")
