"""Embed a corpus with Dask: each FOLDER/NAME.txt, a text to a line, gives FOLDER/NAME.npy.

    tilecast compile sentence-transformers/all-MiniLM-L6-v2 -o minilm.tcast
    python examples/dask_embedding.py minilm.tcast FOLDER [SCHEDULER]

With no scheduler's address it starts two workers on this machine. Every worker must see the model
and the folder. None needs torch, and those of one machine share the mapped weights.
"""

import sys
from pathlib import Path

import numpy as np
from dask.distributed import Client, WorkerPlugin, as_completed, get_worker

import tilecast as tc


class Model(WorkerPlugin):
    """Opens the pipeline once in each worker, even one that joins later."""

    name = "model"

    def __init__(self, path):
        self.path = path

    def setup(self, worker):
        self.pipeline = tc.pipeline(self.path, threads=worker.state.nthreads)


def embed(shard):
    with shard.open(encoding="utf-8") as lines:
        texts = [line.removesuffix("\n") for line in lines]
    pipeline = get_worker().plugins[Model.name].pipeline
    np.save(shard.with_suffix(".npy"), pipeline(texts, truncate=True))
    return shard.name, len(texts)


def main(model, folder, scheduler=None):
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(scheduler) if scheduler else Client(n_workers=2, **local) as client:
        client.register_plugin(Model(Path(model).resolve()))
        shards = sorted(Path(folder).resolve().glob("*.txt"))
        for future in as_completed(client.map(embed, shards)):
            name, count = future.result()
            print(f"{name}: {count} texts")


if __name__ == "__main__":
    main(*sys.argv[1:])
