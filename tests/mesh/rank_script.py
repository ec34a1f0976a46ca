"""What each of two ranks runs, given a folder with a saved model. It writes what it saw there."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

import tilecast as tc
from tilecast.runtime.mesh import exchange
from tilecast.runtime.ranks import Ranks

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
inputs, seen = dict(np.load(folder / "inputs.npz")), {}


def logits(program, batch=3):
    return program(**{name: it[:batch] for name, it in inputs.items()})["logits"].tolist()


def complaint(call):
    try:
        call()
    except tc.Error as error:
        return str(error)


columns, rows = tc.Mesh((1, 2)), tc.Mesh((2, 1))
shard = np.full((rank + 1, 2), rank, np.uint16)
seen["exchanged"] = [it.tolist() for it in exchange(columns, {rank: shard}, 1)[rank]]

wide, tall = (tc.load(folder / "model.tcast", mesh=mesh) for mesh in (columns, rows))
seen["columns"], seen["rows"], seen["one sample"] = logits(wide), logits(tall), logits(tall, 1)
seen["plan"], seen["bytes"] = wide.explain(), wide._executable.weights.nbytes
seen["packed"] = logits(tc.load(folder / "model.tcast", mesh=columns, skip_padding=True))

bad = inputs | {"input_ids": inputs["input_ids"] + np.array([[0], [0], [1000]])}
seen["bad index"] = [complaint(lambda it=it: it(**bad)) for it in (wide, tall)]
seen["different inputs"] = complaint(lambda: logits(wide, rank + 1))

wide.update_weights(folder / "new.safetensors")
seen["updated"] = logits(wide)
wide.save(folder / "new.tcast")
either = folder / ("model.tcast", "new.tcast")[rank]
seen["different weights"] = complaint(lambda: tc.load(either, mesh=columns))

hasty, began = tc.Mesh(2, timeout=3), time.monotonic()
if rank == 0:  # the other never comes
    message = complaint(lambda: hasty._ranks.sum(np.ones(4, np.float32), (0, 1)))
    seen["silence"] = message, time.monotonic() - began
    seen["after silence"] = complaint(lambda: exchange(hasty, {0: shard}, 0))


def leave(*_):
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    os._exit(0)  # with another status, torchrun would end the other rank itself


if rank == 1:  # in the middle of a call
    Ranks.sum = leave
seen["death"] = complaint(lambda: logits(wide))
(folder / f"{rank}.json").write_text(json.dumps(seen))
