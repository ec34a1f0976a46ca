import os
import subprocess
import sys

import pytest

ON_RANKS = """
import numpy as np
import tilecast as tc

mesh, table = tc.Mesh((1, 2), timeout=60), np.arange(77, dtype=np.float32).reshape(11, 7)
embedding = tc.nn.Embedding(table, mesh=mesh, shard="vocabulary")
head = tc.tensor(table, mesh=mesh, shard=0)
assert len(head.shards) == 1 and head.nbytes < 0.6 * table.nbytes
assert (head.numpy() == table).all()

def model(ids):
    return tc.ops.all_gather(tc.ops.linear(embedding(ids), head), -1)

ids = tc.tensor([0, 10], mesh=mesh)
assert (model(ids).shards[0].numpy() == table[[0, 10]] @ table.T).all()
step = tc.trace(model, ids)
embedding.update(-table)
assert (step([9, 1]).shards[0].numpy() == -table[[9, 1]] @ table.T).all()
"""


@pytest.mark.slow
def test_the_same_script_runs_on_two_ranks(tmp_path):
    (script := tmp_path / "script.py").write_text(ON_RANKS)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    subprocess.run(
        [*launcher, "--nproc-per-node=2", script], env=environment, check=True, timeout=240
    )
