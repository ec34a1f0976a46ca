"""The table of microkernels, on every target that runs here. test_levels.py has those rows."""

from dataclasses import replace

import pytest
from format_support import assert_format_works, dot_of_bytes, first_in_the_table
from graph_support import has_block_float

from tilecast.backends.cpu.formats.block_float import BlockFloat
from tilecast.backends.cpu.formats.byte_blocks import ByteBlocks
from tilecast.backends.cpu.formats.float32 import FLOAT32
from tilecast.backends.cpu.formats.levels import Levels
from tilecast.backends.cpu.formats.nibbles import Nibbles
from tilecast.backends.cpu.formats.rotated_bytes import RotatedBytes
from tilecast.backends.cpu.formats.table import (
    MICROKERNELS,
    CacheBlocks,
    Microkernel,
    choose_format,
    microkernels_of,
)
from tilecast.backends.cpu.targets import PORTABLE, TARGETS, chosen_target, runnable_targets
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.runtime.options import PRECISIONS

PAIRS = [
    pytest.param(format, target, id=f"{format.name}-{target.name}")
    for target in runnable_targets()
    for format in microkernels_of(target)
    if format.precision != "any" and not isinstance(format, Levels)
]


@pytest.mark.parametrize(("format", "target"), PAIRS)
def test_a_format_keeps_its_meaning_and_its_tolerance(format, target):
    assert_format_works(format, target)


@pytest.mark.parametrize(
    "format",
    [own for own in microkernels_of(chosen_target()) if own in {it.values[0] for it in PAIRS}],
    ids=lambda format: format.name,
)
def test_a_row_sets_its_own_register_tile_and_cache_blocks(format):
    usual, cache = microkernels_of(chosen_target())[format], CacheBlocks(8192, 64, 3, 2)
    with first_in_the_table(replace(usual, rows=7, vectors=1, streams=3, unroll=2, cache=cache)):
        assert_format_works(format, chosen_target())


def test_the_table_is_spelt_right():
    names = {target.name for target in TARGETS}
    assert all(names.issuperset(row.targets or ()) for row in MICROKERNELS)
    formats = {row.format for row in MICROKERNELS}
    assert {format.precision for format in formats} == {*PRECISIONS, "any"}
    for own in map(microkernels_of, TARGETS):
        assert len({format.name for format in own}) == len(own)


@pytest.mark.skipif(not has_block_float(), reason="needs x86")
@pytest.mark.parametrize("format", [RotatedBytes(), Nibbles(False)], ids=lambda it: it.name)
def test_formats_for_vnni_work_on_a_stand_in_for_it(format):
    with first_in_the_table(Microkernel(format, None, dot_of_bytes, rows=3)):
        assert_format_works(format, chosen_target())


@pytest.mark.parametrize(
    ("target", "precision", "rows", "source", "columns", "expected"),
    [
        (TARGETS[0], "float32", 1, ops.Weight, 64, FLOAT32),
        (TARGETS[0], "16bit", 1, ops.Weight, 64, BlockFloat()),
        (TARGETS[0], "16bit", 1, ops.Weight, 63, FLOAT32),
        (TARGETS[0], "16bit", 512, ops.Input, 64, BlockFloat()),
        (TARGETS[0], "16bit", 511, ops.Input, 64, FLOAT32),
        (TARGETS[0], "8bit", 1, ops.Weight, 64, ByteBlocks()),
        (TARGETS[0], "8bit", 512, ops.Input, 64, FLOAT32),
        (PORTABLE, "8bit", 1, ops.Weight, 64, FLOAT32),
    ],
)
def test_which_format_a_product_gets(target, precision, rows, source, columns, expected):
    a, b = ops.Input("a", F32, (rows, 64))(), source("b", F32, (64, columns))()
    assert choose_format(target, precision, a, b) == expected
