"""Answer questions from a few notes, by an embedding model in an ONNX file. It needs no torch.

python examples/search.py [NAME_OR_FOLDER]
"""

import sys
import time

import numpy as np

import tilecast as tc

NOTES = [
    "tilecast turns a model into native code in a few seconds.",
    "The lighthouse was built of granite in 1874.",
    "Its keeper rowed to the island at dawn.",
    "Tides are caused by the pull of the moon.",
]
QUESTIONS = ["What does the compiler make?", "Why does the sea rise and fall?", "Who took a boat?"]

name = sys.argv[1] if len(sys.argv) > 1 else "Xenova/all-MiniLM-L6-v2"
began = time.perf_counter()
embed = tc.pipeline(name)
print(f"Fetched and compiled {name} in {time.perf_counter() - began:.1f} s")

notes = embed(NOTES)
notes /= np.linalg.norm(notes, axis=1, keepdims=True)
for question in QUESTIONS:
    began = time.perf_counter()
    answer = NOTES[(notes @ embed(question)).argmax()]
    print(f"\n{question}\n  {answer} ({(time.perf_counter() - began) * 1e3:.1f} ms)")
