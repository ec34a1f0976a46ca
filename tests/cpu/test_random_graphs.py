"""Seeded random graphs: optimised and compiled, against interpreted as written."""

import random

import numpy as np
import pytest
from graph_support import COLUMNS, ROWS, assert_matches_interpreter

from tilecast.backends.cpu.targets import runnable_targets
from tilecast.errors import ShapeError
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import product


class Grower:
    """Each step takes a float32 value and makes another. All are continuous in their inputs."""

    def __init__(self, seed):
        self.random, self.weights, self.inputs = random.Random(seed), {}, []
        sizes = [ROWS, COLUMNS, 1, 2, 3, 4, 16, 17]
        self.values = [self.input(self.random.sample(sizes, self.random.randint(1, 3)))]

    def input(self, shape):
        self.inputs.append(ops.Input(f"x{len(self.inputs)}", F32, tuple(shape))())
        return self.inputs[-1]

    def leaf(self, shape):
        if not all(isinstance(size, int) for size in shape) or self.random.random() < 0.3:
            return self.input(shape)
        name = f"w{len(self.weights)}"
        self.weights[name] = (
            np.random.default_rng(len(self.weights)).standard_normal(shape).astype(F32)
        )
        return ops.Weight(name, F32, tuple(shape))()

    def axis(self, x):
        return self.random.randrange(x.rank)

    def partner(self, x):
        if self.random.random() < 0.5:
            return self.random.choice(self.values)
        return self.leaf([self.random.choice([size, size, 1]) for size in x.shape[self.axis(x) :]])

    def unary(self, x):
        return self.random.choice(
            [ops.tanh, ops.erf, abs, ops.Activation("gelu"), lambda x: x * 1.0]
        )(x)

    def binary(self, x):
        function = self.random.choice(["add", "subtract", "multiply", "maximum"])
        return ops.elementwise(function, *self.random.sample([x, self.partner(x)], 2))

    def mask(self, x):
        a, b = (ops.arange(x.shape[axis], axis, x.rank) for axis in (self.axis(x), self.axis(x)))
        return ops.select(~(a + self.random.randint(-2, 2) < b), x, self.partner(x))

    def transpose(self, x):
        return ops.transpose(x, self.random.sample(range(x.rank), x.rank))

    def reshape(self, x):
        sizes = [part for it in x.shape for part in ([2, it // 2] if it in (4, 16) else [it])]
        if self.random.random() < 0.3:
            self.random.shuffle(sizes)
        cut = self.random.randint(0, len(sizes))
        return ops.reshape(x, [product(sizes[:cut]), *sizes[cut:]])

    def broadcast(self, x):
        return ops.broadcast(x, [3 if size == 1 else size for size in (1, *x.shape)][-4:])

    def slice(self, x):
        axis = self.axis(x)
        size = x.shape[axis]
        return self.random.choice(
            [ops.Slice(axis, 0, (size + 1) // 2, 2), ops.Slice(axis, size - 1, size, -1)]
        )(x)

    def concat(self, x):
        axis = self.axis(x)
        return ops.concat([x, self.leaf(ops.with_axis(x.shape, axis, 2)), self.unary(x)], axis)

    def gather(self, x):
        step = self.random.choice([1, 1, 2])
        return ops.Gather()(x, ops.arange(self.random.choice([x.shape[0], 5])) * step)

    def reduce(self, x):
        axes = [self.axis(x), self.axis(x)]
        return ops.mean(x, axes) if self.random.random() < 0.5 else ops.reduce("maximum", x, axes)

    def scan(self, x):
        return ops.Scan("maximum", self.axis(x))(x)

    def norm(self, x):
        return self.random.choice([ops.Softmax(), ops.LayerNorm(0.1), ops.RmsNorm(0.1)])(x)

    def matmul(self, x):
        right = self.leaf((x.shape[-1], self.random.choice([1, 5, 33])))
        return ops.matmul(x, self.random.choice([right, right, ops.swap_axes(x, 0, -1)])) * 0.2

    def graph(self):
        steps = [
            self.unary,
            self.binary,
            self.binary,
            self.mask,
            self.transpose,
            self.reshape,
            self.broadcast,
        ]
        steps += [
            self.slice,
            self.concat,
            self.gather,
            self.reduce,
            self.scan,
            self.norm,
            self.matmul,
        ]
        while len(self.values) < 12:
            x = self.random.choice(self.values[-2:])
            try:
                grown = self.random.choice(steps)(x)
            except ShapeError:
                continue
            if grown.rank <= 4 and grown is not x:
                self.values.append(grown)
        return Graph(tuple(self.inputs), (self.values[-1], self.random.choice(self.values)))


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(it, marks=pytest.mark.slow) for it in range(40, 120))]
)
def test_optimised_equals_interpreted(seed):
    grower, targets = Grower(seed), runnable_targets()
    graph, target = grower.graph(), targets[seed % len(targets)]
    assert_matches_interpreter(
        graph, target, grower.weights, [(1, 1), (3, 19), (9, 2)], tolerance=2e-4
    )
