"""What each rank of `test_meshes` runs."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

import tilecast as tc

folder, rank = Path(sys.argv[1]), os.environ["RANK"]
x = torch.from_numpy(np.load(folder / "x.npy")).to(
    f"cuda:{rank}" if torch.cuda.is_available() else "cpu"
)
seen = {}
for name, shape in ("rows", (2, 1)), ("columns", (1, 2)):
    program = tc.load(folder / "model.tcast", device="cuda", mesh=tc.Mesh(shape))
    *_, replayed = (program(x) for _ in range(3))
    assert replayed.device == x.device
    seen[name] = replayed.numpy(force=True)
np.savez(folder / f"{rank}.npz", steps=program.explain(), **seen)
