import numpy as np
import pytest
import torch

import tilecast as tc

Y = np.random.default_rng(0).standard_normal((4, 5)).astype(np.float32)


@pytest.mark.parametrize(("expected", "actual"), [(Y * 0 + 3, Y * 0 + 4), (Y, 2 * Y + 5)])
def test_perfect_correlation_is_not_enough(expected, actual):
    report = tc.compare(expected, actual, pcc=0.99)
    assert report.pcc == pytest.approx(1) and not report.passed
    assert "relative error is over" in str(report) and str(report).endswith("FAILED")


def test_the_measures():
    actual = Y.copy()
    actual[2, 3] += 0.5
    (found,) = tc.compare(torch.tensor(Y), actual).tensors
    assert found.pcc == pytest.approx(np.corrcoef(Y.ravel(), actual.ravel())[0, 1])
    assert found.relative_error == pytest.approx(0.5 / np.linalg.norm(Y))
    assert (found.largest_difference, found.largest_at) == (pytest.approx(0.5), (2, 3))
    assert tc.compare(Y, actual, tolerance=0.2) and not tc.compare(Y, actual, tolerance=1, pcc=1)


@pytest.mark.parametrize(
    "same", [Y * 0, Y[:0], Y[0, 0], 3, Y > 0, np.array([np.nan, -np.inf, 1e308, -1e308]), None]
)
def test_anything_equals_itself(same):
    assert tc.compare(same, same, tolerance=0, pcc=0.999)


@pytest.mark.parametrize(
    ("expected", "actual", "message"),
    [
        (Y, Y[None], "shape [1, 4, 5] in place of [4, 5]"),
        (np.ones(3), np.array([1, np.nan, np.nan]), "differ at 2 places, first [1]"),
        (np.array([np.inf]), np.array([-np.inf]), "NaN or Inf"),
        (Y * 0, Y * 1e-30, "relative error"),
        (np.array([1e-200]), np.array([2e-200]), "relative error"),
        (np.array([1e200]), np.array([2e200]), "relative error"),
        (np.array([2**62]), np.array([2**62 + 1]), "relative error is over 0"),
        ({"a": Y, "b": [Y]}, {"a": Y}, "b[0]: missing"),
        ((Y,), (Y, Y), "[1]: not expected"),
        ([None], [Y], "a tensor in place of None"),
    ],
)
def test_what_differs_is_named(expected, actual, message):
    report = tc.compare(expected, actual)
    assert not report.passed and message in str(report)


def test_the_tolerance_follows_the_coarser_type():
    rounded = torch.tensor(Y).bfloat16()
    assert tc.compare(Y, rounded) and not tc.compare(Y, rounded.float())


def test_eager_tensors_are_compared_by_value():
    assert tc.compare(Y, tc.tensor(Y)) and tc.compare(Y, tc.tensor(Y, dtype="bfloat16"))
    assert tc.compare(tc.tensor(Y), tc.tensor(2 * Y)).relative_error == pytest.approx(1)


def test_bad_arguments_are_named():
    for limit in float("nan"), 10**400, -(10**5000), Y:
        for option in "tolerance", "pcc":
            with pytest.raises(tc.OptionError, match=option):
                tc.compare(Y, Y, **{option: limit})
    with pytest.raises(tc.InputError, match="StringDType"):
        tc.compare(np.array(["text"], "T"), Y)
    with pytest.raises(tc.InputError, match="complex64"):
        tc.compare(Y * 1j, Y)
