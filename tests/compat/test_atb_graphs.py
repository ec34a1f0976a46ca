import acl
import pytest
import torch
import torch_atb as atb
import torch_npu
from graph_support import has_block_float

import tilecast as tc


def elewise(kind):
    return atb.ElewiseParam(elewise_type=atb.ElewiseParam.ElewiseType[f"ELEWISE_{kind}"])


def gated_layer():
    builder = atb.Builder("layer")
    x, weight = builder.add_input("x"), builder.add_input("weight")
    product = builder.add_node([x, weight], atb.LinearParam(has_bias=False)).get_output(0)
    gate = builder.add_node([product], elewise("TANH")).get_output(0)
    builder.mark_output(builder.add_node([gate, product], elewise("MUL")).get_output(0))
    return builder.build()


def steps_of(operation, *inputs):
    return operation._program_for(tuple((it.shape, it.dtype) for it in inputs)).explain()


def test_a_graph_is_one_fused_program_at_any_shape():
    graph, weight = gated_layer(), torch.randn(6, 4)
    for rows in (3, 5):
        x = torch.randn(rows, 4)
        (result,) = graph.forward([x.npu(), weight.npu()])
        torch.testing.assert_close(result, (x @ weight.T).tanh() * (x @ weight.T))
    assert "packed_matmul tanh multiply" in steps_of(graph, x, weight)
    assert (graph.name, graph.input_num, graph.output_num) == ("layer", 2, 1)
    assert atb.Prof.get_prof_stats().get_run_time_stats("layer")[-1] > 0


def test_only_a_graph_on_16_bit_tensors_rounds_its_products():
    x, weight, graph = torch.randn(512, 80).half(), torch.randn(70, 80).half(), gated_layer()
    product = x.double() @ weight.double().T
    assert tc.compare(product.tanh() * product, graph.forward([x, weight])[0], tolerance=1e-3)
    assert ("block_matmul" in steps_of(graph, x, weight)) == has_block_float()
    assert "block_matmul" not in steps_of(graph, x.float(), weight.float())
    assert "block_matmul" not in steps_of(atb.Operation(atb.LinearParam(has_bias=False)), x, weight)


def test_a_graph_on_integers_does_not_round_its_products():
    builder, cast = atb.Builder("layer"), elewise("CAST")
    cast.out_tensor_type = atb.AclDataType.ACL_FLOAT
    floats = [builder.add_node([builder.add_input(name)], cast).get_output(0) for name in "xw"]
    builder.mark_output(builder.add_node(floats, atb.LinearParam(has_bias=False)).get_output(0))
    x, weight = (torch.randint(-127, 128, (rows, 80), dtype=torch.int8) for rows in (512, 70))
    assert torch.equal(builder.build().forward([x, weight])[0], x.float() @ weight.float().T)


def test_a_graph_is_a_node_of_another_and_is_consumed():
    inner, outer = gated_layer(), atb.Builder("outer")
    x, weight = outer.add_input("x"), outer.add_input("weight")
    assert outer.reshape(x, lambda shape: [shape[0] * shape[1], shape[2]], "rows") is outer
    halves = outer.add_node(
        [outer.add_node(["rows", weight], inner).get_output(0)], atb.SplitParam()
    )
    outer.mark_output(halves.get_output(1))
    outer.mark_output(halves.get_output(0))
    x, weight = torch.randn(2, 3, 4), torch.randn(6, 4)
    product = x @ weight.T
    expected = [*(product.tanh() * product).flip(0)]
    torch.testing.assert_close(outer.build().forward([x, weight]), expected)
    with pytest.raises(RuntimeError, match="part of a graph"):
        inner.forward([x, weight])
    with pytest.raises(IndexError):
        halves.get_output(2)
    with pytest.raises(RuntimeError, match="'x' cannot be an output"):
        outer.mark_output("x")


def test_parameters_are_copied_and_names_can_be_written_again():
    param = elewise("ADD")
    add = atb.Operation(param)
    param.elewise_type = atb.ElewiseParam.ElewiseType.ELEWISE_MUL
    graph = (
        atb.GraphBuilder("chain")
        .set_input_output(["x", "y"], ["out"])
        .add_operation(add, ["x", "y"], ["out"])
        .add_operation(atb.Operation(param), ["out", "y"], ["out"])
        .build()
    )
    assert graph.forward([torch.tensor([2.0]), torch.tensor([3.0])])[0].tolist() == [15]


def test_a_write_through_reshaped_names_reaches_the_input():
    def around(operation, inputs, outputs, shape):
        builder = atb.GraphBuilder("store")
        builder.set_input_output(["new", "keys", "values", "slots"], ["v"])
        builder.reshape("keys", lambda _: shape, "pages")
        return builder.add_operation(
            operation, [*inputs, "pages", "values", "slots"], outputs
        ).build()

    store = atb.Operation(atb.ReshapeAndCacheParam())
    graph = around(around(store, ["new", "new"], ["k", "v"], [2, 2, 1, 3]), ["new"], ["v"], [12])
    keys = torch.zeros(4, 3)
    graph.forward([torch.ones(1, 1, 3), keys, torch.zeros(2, 2, 1, 3), torch.tensor([2])])
    assert keys.sum(1).tolist() == [0, 0, 3, 0]


def test_errors_name_the_node():
    with pytest.raises(RuntimeError, match=r"layer: node 0 \(LinearOperation\)") as caught:
        gated_layer().forward([torch.ones(2, 3), torch.ones(2, 4)])
    assert isinstance(caught.value, tc.Error)
    builder = atb.GraphBuilder("typo").set_input_output(["x"], ["y"])
    with pytest.raises(RuntimeError, match=r"'z', of node 0 \(ElewiseOperation\), is no input"):
        builder.add_operation(atb.Operation(elewise("NEG")), ["z"], ["y"]).build()


def test_the_environment_of_a_test():
    torch_npu.npu.set_device(0)
    stream, status = acl.rt.create_stream()
    assert acl.rt.set_device(0) == status == 0 != stream
    assert "Ascend910B" in torch.npu.get_device_name()
    host = torch.zeros(2)
    host.npu().add_(1)
    assert not host.any()
