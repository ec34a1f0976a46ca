import json

import pytest
from tiny_models import bert, tokens

import tilecast as tc
from tilecast.backends.cpu import ceilings


@pytest.fixture(scope="module")
def profile():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ceilings, "_MEMORY_BYTES", 8 << 20)
        inputs = tokens(2, 20)  # 11 and 20 real tokens
        return tc.compile(bert(), inputs, skip_padding=True).profile(**inputs)


def test_work_is_counted_over_real_tokens(profile):
    (step,) = (it for it in profile.steps if it.module == "bert.encoder.layer.1.intermediate.dense")
    assert (step.kernel, step.flops) == ("packed_matmul add gelu -> 1x31x100", 2 * 31 * 48 * 100)


def test_tables_group_by_kernel_and_by_module(profile):
    rows = [line.split() for line in str(profile).splitlines()]
    (by_kernel,) = (row for row in rows if "gelu" in row)
    (by_module,) = (row for row in rows if "bert.encoder.layer.*.intermediate.dense" in row)
    assert by_kernel[:6] == by_module[:6] and by_kernel[2] == "2"


def test_the_trace_lays_the_steps_end_to_end(profile, tmp_path):
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [it["name"] for it in events] == [step.kernel for step in profile.steps]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(profile.seconds * 1e6)


def test_a_trace_needs_a_path_that_can_be_written(profile, tmp_path):
    for path in tmp_path / "missing" / "trace.json", tmp_path / "a\0.json":
        with pytest.raises(tc.FileError, match="cannot write the trace"):
            profile.save_trace(path)
    with pytest.raises(tc.FileError, match="the path is NoneType"):
        profile.save_trace(None)
