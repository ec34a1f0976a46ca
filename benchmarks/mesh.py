"""What a mesh costs in one process, and what two ranks gain. Run on a quiet machine."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from timing import seconds

import tilecast as tc
from tilecast.hub.loading import load_model, silence_transformers
from tilecast.runtime.mesh import exchange

BERT = "google-bert/bert-large-cased-whole-word-masking-finetuned-squad"
MODELS = {
    BERT: ("AutoModelForQuestionAnswering", 384),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", 256),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("AutoModelForCausalLM", 256),
}
ROUNDS = 9


def inputs_of(name: str) -> dict[str, np.ndarray]:
    auto_class, length = MODELS[name]
    ids = np.random.default_rng(0).integers(1000, 5000, (1, length))
    decoded = {"decoder_input_ids": ids} if "Seq2Seq" in auto_class else {}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), **decoded}


def eight_columns_against_none(name: str, path: Path) -> None:
    inputs = inputs_of(name)
    alone = tc.compile(load_model(MODELS[name][0], name), inputs)
    alone.save(path)
    spread = tc.load(path, mesh=tc.Mesh((1, 8)), share_weights=False)
    assert tc.compare(alone(**inputs), spread(**inputs)).passed
    calls = partial(spread, **inputs), partial(alone, **inputs)
    ratio = statistics.median(seconds(calls[0]) / seconds(calls[1]) for _ in range(ROUNDS))
    print(f"{name}: a 1x8 mesh takes {ratio:.2f} of the time of none", flush=True)


def ranks_against_processes(path: Path) -> None:
    """In each of two ranks. They take turns at sharing one call, and at making one each."""
    mesh, inputs, rank = tc.Mesh((1, 2)), inputs_of(BERT), int(os.environ["RANK"])
    before = psutil.Process().memory_info().rss
    shard = tc.load(path, mesh=mesh, threads=1, share_weights=False)
    resident = psutil.Process().memory_info().rss - before
    whole = tc.load(path, threads=1, share_weights=False)
    weights = whole._executable.weights.nbytes
    held = f"{shard._executable.weights.nbytes / weights:.3f} of the weights"
    print(f"rank {rank} holds {held}, and grew by {resident / weights:.3f} of them", flush=True)
    assert tc.compare(whole(**inputs), shard(**inputs)).passed

    def on_both(program: tc.Program) -> list[np.ndarray]:
        """Each exchange waits for the other rank, so the next call starts in both at once."""
        return exchange(mesh, {rank: np.array(seconds(partial(program, **inputs)))}, None)[rank]

    on_both(shard)
    shares = [1 / max(on_both(shard)) / sum(1 / it for it in on_both(whole)) for _ in range(ROUNDS)]
    if rank == 0:
        print(f"two ranks: {statistics.median(shares):.2f} of two one-thread processes' throughput")


def main() -> None:
    silence_transformers()
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{number}.tcast") for number, name in enumerate(MODELS)}
        for name, path in paths.items():
            eight_columns_against_none(name, path)
        torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
        command = [sys.executable, *torchrun.split(), __file__, paths[BERT]]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


if __name__ == "__main__":
    if "RANK" in os.environ:
        ranks_against_processes(Path(sys.argv[1]))
    else:
        main()
