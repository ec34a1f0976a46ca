"""`--expected_output`: results against given values, with IREE's flags and tolerances."""

import argparse
from collections.abc import Sequence
from functools import partial

import numpy as np

from tilecast.cli.arrays import scalar_in, tensors_in
from tilecast.cli.flags import amount
from tilecast.cli.spelling import format_number
from tilecast.errors import Error, InputError
from tilecast.ir.dtypes import BF16, F32, F64, FLOATS, INTEGERS, Array, mlir_name

_IGNORED = "(ignored)"
_THRESHOLDS = {"f16": 1e-3, "bf16": 1e-2, "f32": 1e-4, "f64": 1e-4}
_FLAG = "--expected_output"
FLAGS = _FLAG, "--expected_rtol", *(f"--expected_{name}_threshold" for name in _THRESHOLDS)


def add_expectations(group: argparse._ArgumentGroup) -> None:
    purpose = f"one for each result, written as an input or as {_IGNORED}"
    group.add_argument(_FLAG, action="append", default=[], metavar="TENSOR", help=purpose)
    add_limit = partial(group.add_argument, type=amount, metavar="ERROR")
    add_limit("--expected_rtol", default=1e-5, help="relative; default: %(default)s")
    for name, limit in _THRESHOLDS.items():
        add_limit(f"--expected_{name}_threshold", default=limit, help=f"absolute; default: {limit}")


class Expectations:
    """Read before the slow work, so that a mistake in one is found at once."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._given = [
            (text, array)
            for text in options.expected_output
            for array in ([None] if text == _IGNORED else tensors_in(text, _FLAG))
        ]

    def __bool__(self) -> bool:
        return bool(self._given)

    def check(self, results: Sequence[Array]) -> None:
        if len(self._given) != len(results):
            problem = f"{_FLAG} gives {len(self._given)} values for {len(results)} results"
            raise InputError(problem, fix=f"write {_IGNORED} for one that does not matter")
        failures = []
        for number, ((text, array), result) in enumerate(zip(self._given, results, strict=True)):
            if text != _IGNORED:
                expected = scalar_in(text, result.dtype, _FLAG) if array is None else array
                if mismatch := self._mismatch(expected, result):
                    failures.append(f"[FAILED] result[{number}]: {mismatch}")
        print("\n".join(failures) or "[SUCCESS] all results match their expected values")
        if failures:
            raise Error(f"{len(failures)} of {len(results)} results are not as expected")

    def _mismatch(self, expected: Array, actual: Array) -> str:
        types = expected.dtype, actual.dtype
        is_signless = {*types} <= INTEGERS and types[0].itemsize == types[1].itemsize
        if is_signless or types == (F32, BF16):  # as `--output` writes bfloat16
            expected = expected.astype(actual.dtype)
        if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
            wanted = f"{expected.dtype.name}{list(expected.shape)}"
            return f"it is {actual.dtype.name}{list(actual.shape)}, and {wanted} was expected"
        if actual.dtype in FLOATS:
            absolute = getattr(self._options, f"expected_{mlir_name(actual.dtype)}_threshold")
            pair = actual.astype(F64), expected.astype(F64)
            wrong = ~np.isclose(*pair, self._options.expected_rtol, absolute, equal_nan=True)
        else:
            wrong = actual != expected
        if not wrong.any():
            return ""
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        ours, theirs = format_number(actual[first]), format_number(expected[first])
        return (
            f"element {[*map(int, first)]} is {ours}, and {theirs} was expected "
            f"({wrong.sum()} of {wrong.size} elements differ)"
        )
