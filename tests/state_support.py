"""Small functions with declared state, and a float64 twin of the one that attends."""

import numpy as np

from tilecast.compiler import add_function
from tilecast.ir import ops
from tilecast.ir.declared_state import TOKENS, FixedState, KVState
from tilecast.ir.dtypes import BOOL, F32
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import symbol
from tilecast.runtime.arguments import Parameters
from tilecast.runtime.kv_cache.sequences import KVCache
from tilecast.runtime.module import ImportedModel, Module
from tilecast.runtime.options import Options
from tilecast.runtime.signature import Signature

HEADS, SIZE = 2, 20
BATCH, NEW, PAST = symbol("batch", 1), symbol("new", 1), symbol("past")


def program_of(given, states, result, effects=(), **options):
    declared = [value for state in states for value in state.inputs]
    pools = [pool for state in states for pool in state.pools]
    graph = Graph((*given, *declared, *pools), (result,), tuple(effects))
    types = {it.op.label: it.type for it in given}
    signature = Signature(Parameters(tuple(types)), types, {}, ())
    imported = ImportedModel(graph, {}, signature, lambda outputs: outputs[0])
    return add_function(Module(Options(**options)), lambda: imported, {})


def attention_program(window=None, **options):
    """Causal attention of x to its keys 2x and its values x + 1, perhaps in a sliding window."""
    x = ops.Input("x", F32, (BATCH, NEW, HEADS, SIZE))()
    mask = ops.Input("mask", BOOL, (BATCH, PAST + NEW))()
    states = [KVState(TOKENS, BATCH, PAST + NEW, NEW)]
    keys, queries = ops.arange(PAST + NEW, 1, 2), ops.arange(NEW, 0, 2) + PAST
    keep = (keys <= queries) & ops.reshape(mask, (BATCH, 1, 1, PAST + NEW))
    if window:
        states.append(KVState("window", BATCH, PAST + NEW, NEW, window))
        keep &= queries - keys < window
    tensors = x, states[-1].appended(x * 2), states[-1].appended(x + 1)
    result = ops.Attention(0.1)(*tensors, ops.constant(0, F32), keep)
    return program_of((x, mask), states, result, **options)


def running_sum_program(**options):
    """Gives the sum of each sequence's rows before this one."""
    x, state = ops.Input("x", F32, (BATCH, 2))(), FixedState("sums", BATCH)
    total = state.read(F32, (2,))
    state.write(total, total + x)
    return program_of((x,), [state], total, state.writes, **options)


class Decoding:
    """Runs ragged steps of `attention_program`, and checks each against whole sequences."""

    def __init__(self, program, window=None):
        self._window = window
        self.program, self.cache, self.tokens, self._steps = program, KVCache(), {}, 0

    def fork(self, sequence):
        twin = sequence.fork()
        self.tokens[twin] = self._tokens_of(sequence)
        return twin

    def truncate(self, sequence, length):
        sequence.truncate(length)
        self.tokens[sequence] = self._tokens_of(sequence)[:length]

    def step(self, counts, seed=None):
        self._steps += 1
        random = np.random.default_rng(self._steps if seed is None else seed)
        past, new = max(it.length for it in counts), max(counts.values())
        x = np.zeros((len(counts), new, HEADS, SIZE), F32)
        mask = np.zeros((len(counts), past + new), bool)
        for row, (sequence, count) in enumerate(counts.items()):
            x[row, :count] = random.standard_normal((count, HEADS, SIZE))
            mask[row, past - sequence.length : past + count] = True
            self.tokens[sequence] = np.concatenate([self._tokens_of(sequence), x[row, :count]])
        result = self.program(x, mask, sequences=[*counts], counts=[*counts.values()])
        for row, (sequence, count) in enumerate(counts.items()):
            expected = _attended(self.tokens[sequence], count, self._window)
            np.testing.assert_allclose(result[row, :count], expected, atol=2e-5)
        return result

    def _tokens_of(self, sequence):
        return self.tokens.get(sequence, np.zeros((0, HEADS, SIZE)))


def _attended(tokens, count, window):
    """For the last `count` tokens."""
    queries = tokens[len(tokens) - count :]
    scores = np.einsum("qhd,khd->hqk", queries, 2 * tokens) * 0.1
    weights = np.tril(np.exp(scores), len(tokens) - count)
    if window:
        weights = np.triu(weights, len(tokens) - count - window + 1)
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), tokens + 1)
