"""Helpers for comparing programs with XLA."""

import jax
import numpy as np
import pytest
from graph_support import assert_close, has_block_float, random_array

import tilecast as tc

needs_blocks = pytest.mark.skipif(not has_block_float(), reason="this CPU keeps float32")


def arrays(*specs, seed=0):
    """Random arrays. A spec is a shape, for float32, or a shape and a type."""
    random = np.random.default_rng(seed)
    typed = [it if it and isinstance(it[0], tuple) else (it, "float32") for it in specs]
    return tuple(random_array(random, shape, np.dtype(dtype)) for shape, dtype in typed)


def assert_same_trees(actual, expected, tolerance=None):
    (ours, our_structure), (theirs, their_structure) = map(jax.tree.flatten, (actual, expected))
    assert our_structure == their_structure
    for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        assert_close(a, np.asarray(b), tolerance, f"result {number}")


def assert_matches_xla(function, example, *others, tolerance=None, **options):
    """Compile on `example`, then compare on it and on `others`. Gives the program."""
    program = tc.compile(function, example, **options)
    for inputs in (example, *others):
        assert_same_trees(program(*inputs), jax.jit(function)(*inputs), tolerance)
    return program


def exported(function, inputs, folder, form="artifact"):
    """The path of a file that holds the function."""
    path = folder / ("model.mlir" if form == "text" else "model.mlirbc")
    jitted = jax.jit(function, keep_unused=True)
    if form == "artifact":
        path.write_bytes(jax.export.export(jitted)(*inputs).mlir_module_serialized)
        return path
    lowered = jitted.lower(*inputs)
    if form == "text":
        path.write_text(lowered.as_text(debug_info=True))
    else:
        with path.open("wb") as file:
            lowered.compiler_ir().operation.write_bytecode(file)
    return path


def assert_file_matches_xla(function, inputs, folder, form="artifact", tolerance=None):
    program = tc.compile(exported(function, inputs, folder, form))
    expected = tuple(jax.tree.leaves(jax.jit(function)(*inputs)))
    assert_same_trees(program(*jax.tree.leaves(inputs)), expected, tolerance)
    return program


def steps_of(program):
    """What each step computes, as `explain` has it."""
    lines = (line.split() for line in program.explain().splitlines())
    return [words[1 : words.index("->")] for words in lines if words[0].isdigit() and "->" in words]


def count_steps(program, work):
    return sum(work in step for step in steps_of(program))
