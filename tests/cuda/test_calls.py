"""What surrounds the kernels: replays, arguments, results, state and updates."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cuda_support import ids, network
from graph_support import assert_close, native
from support import assert_same_results
from torch import nn

import tilecast as tc
from tilecast.backends.cuda.schedule import bucket_of_count
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64
from tilecast.ir.graph import Graph
from tilecast.ir.sizes import symbol
from tilecast.runtime.tensors import TorchArray


def test_a_shape_is_recorded_at_its_second_call(model, program, recordings):
    counts, results, examples = [], [], [ids(2, 5) for _ in range(4)]
    for x in examples:
        results.append(program(x))
        counts.append(len(recordings))
    assert counts == [0, 2, 2, 2]  # the check of the ids, and the rest
    assert_same_results(results, [model(x) for x in examples])


def test_replays_survive_a_larger_arena_and_another_program(model, program, saved):
    other = tc.load(saved[1], device="cuda")
    for each, shape in [(program, (1, 2))] * 3 + [(other, (9, 40)), (program, (1, 2))] * 3:
        assert_same_results(each(x := ids(*shape)), model(x))


def test_an_update_needs_no_new_recording(model, program, recordings, tmp_path):
    x, new = ids(2, 3), network()
    before = [program(x) for _ in range(3)][-1]
    program.update_weights(
        {name: it.to(program._executable.device.place) for name, it in new.state_dict().items()}
    )
    assert_same_results(program(x), new(x))
    program.save(tmp_path / "new.tcast")
    assert_same_results(tc.load(tmp_path / "new.tcast")(x), new(x))
    program.update_weights(model.state_dict())
    assert torch.equal(program(x), before) and len(recordings) == 2


def test_results_go_where_the_arguments_are(model, program, device):
    x = ids(3, 4)
    on_device, as_array = program(x.to(device.place)), program(x.numpy())
    assert on_device.device == device.place and program(x).is_cpu
    assert_same_results(on_device, model(x))
    assert_close(as_array, model(x).numpy())


def test_a_module_and_its_example_may_be_on_the_device(device):
    model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 50, bias=False)).eval()
    model[1].weight = model[0].weight
    model, x = model.to(device.place).requires_grad_(False), ids(2, 3).to(device.place)
    program = tc.compile(model, (x,), device="cuda")
    model[1].weight *= 2
    program.update_weights({"1.weight": model[1].weight})
    assert tc.verify(program, model, (x,)).passed and model[0].weight.device == device.place


def test_work_keeps_its_order_on_other_streams(model, program, gpu):
    examples, results = [ids(64, 64) for _ in range(8)], []
    for x in examples:
        with torch.cuda.stream(torch.cuda.Stream()):
            results.append(program(x.to(gpu.place)))
    torch.cuda.synchronize()
    assert_same_results(results, [model(x) for x in examples])


def test_arguments_of_any_layout(model, program, device):
    x = ids(4, 6)
    read_only = x.numpy().copy()
    read_only.flags.writeable = False
    arrays = read_only, x.numpy().astype(">i8"), x.flip(0).numpy()[::-1], x.numpy().astype("u2")
    tensors = x.T.contiguous().to(device.place).T, x.to(device.place, torch.int32)
    for given in (*arrays, *tensors):
        assert_same_results(torch.as_tensor(program(given)), model(x))


def test_in_and_out_of_inference_mode(model, saved):
    with torch.inference_mode():
        program = tc.load(saved[1], device="cuda")
        first = program(x := ids(2, 3))
    program.update_weights(model.state_dict())
    assert_same_results([first, program(x), program(x)], [model(x)] * 3)


def test_threads_and_queued_calls_get_their_own_results(model, program, device):
    examples = [ids(2, 3).to(device.place) for _ in range(8)]
    expected = [model(x.cpu()) for x in examples]
    with ThreadPoolExecutor(4) as threads:
        assert_same_results(list(threads.map(program, examples)), expected)
    futures = [program.submit(x) for x in examples]
    examples[-1].zero_()
    assert_same_results([it.result() for it in futures], expected)


def test_state_changes_in_place_unless_a_check_fails(device):
    table, row = ops.State("table", F32, (4, 3))(), ops.Input("row", I64, (1,))()
    checked = ops.Scan("add", 0)(ops.CheckIndex(0, 4)(row))
    written = ops.Put()(table, ops.constant(1, F32), checked)
    run = native(Graph((table, row), (ops.reduce("add", written, [0, 1]),)), device="cuda")
    state = np.zeros((4, 3), F32)
    assert [run([state, np.array([at])])[0].item() for at in (0, 2)] == [3, 6]
    with pytest.raises(tc.InputError, match="index 7 is outside"):
        run([state, np.array([7])])
    assert state[:, 0].tolist() == [1, 0, 1, 0]
    with pytest.raises(tc.InputError, match="cannot be changed in place"):
        run([np.zeros((3, 4), F32).T, np.array([0])])


def test_a_failed_check_stops_a_write_that_comes_before_the_last_check():
    table, row = ops.State("table", F32, (4,))(), ops.Input("row", I64, (1,))()
    written = ops.Put()(table, ops.constant(1, F32), ops.CheckIndex(0, 3)(row))
    later = ops.CheckDivisor()(row + 1)
    run = native(Graph((table, row), (later,), (written,)), device="cuda")
    state = np.zeros(4, F32)
    with pytest.raises(tc.InputError, match="index 3 is outside"):
        run([state, np.array([3])])
    assert run([state, np.array([1])])[0].tolist() == [2]
    assert state.tolist() == [0, 1, 0, 0]


def test_state_that_was_made_in_inference_mode_is_written_back():
    table = ops.State("table", F32, (3,))()
    run = native(Graph((table,), (ops.Put()(table, table + 1) * 2,)), device="cuda")
    with torch.inference_mode():
        state = torch.zeros(4)[1:]  # unaligned, so the call works on a copy
    run([TorchArray.of(state)])
    assert state.tolist() == [1, 1, 1]


def test_profile_and_explain(program):
    profile, steps = program.profile(ids(2, 3)), program.explain()
    assert "2 library calls" in steps and steps.count("cublas_matmul") == 2
    assert sum(step.flops for step in profile.steps) == 2 * 6 * (32 * 48 + 48 * 17)
    assert all(step.seconds > 0 for step in profile.steps) and "layer_norm" in repr(profile)


def test_buckets_waste_little_and_are_few():
    buckets = {count: bucket_of_count(count, 24576) for count in range(24577)}
    assert all(count <= it <= max(count * 17 / 16, count + 16) for count, it in buckets.items())
    assert max(buckets.values()) == 24576 and len(set(buckets.values())) < 128


def test_users_names_stay_out_of_kernels(launched):
    name = 'evil"):\n    import os'
    weight = ops.Weight(name, F32, (3,))()
    x = ops.Input(name, F32, (symbol(name, 1), 3))()
    run = native(Graph((x,), (x * weight,)), weights={name: np.ones(3, F32)}, device="cuda")
    (result,) = run([np.ones((2, 3), F32)], dict.fromkeys(x.shape[0].symbols, 2))
    assert result.sum() == 6 and launched and not any("evil" in it.source for it in launched)
