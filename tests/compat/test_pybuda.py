"""PyBuda's devices, queues, images and verification."""

import queue

import onnx
import pybuda
import pytest
import torch
import transformers
from pybuda._C.backend_api import BackendDevice
from pybuda.transformers.pipeline import pipeline
from pybuda.verify import TestKind, VerifyConfig, verify_module
from tiny_models import bert, tokens, word_tokenizer

import tilecast as tc
from tilecast import compat


@pytest.fixture(autouse=True)
def reset():
    yield
    pybuda.pybuda_reset()
    compat.install()


class Affine(pybuda.PyBudaModule):
    """It compiles much sooner than a PyTorch module."""

    def __init__(self, name="affine"):
        super().__init__(name)
        self.weight = pybuda.Parameter(torch.randn(4, 4))

    def forward(self, x):
        return pybuda.op.Matmul("product", x, self.weight) + 1

    def expected(self, x):
        return x @ self.weight.value() + 1


def assert_gives(outputs, *expected):
    assert isinstance(outputs, list)
    torch.testing.assert_close([it.value() for it in outputs], list(expected), rtol=1e-3, atol=1e-3)


def test_a_mapping_binds_by_keyword_and_names_later_pushes(caplog):
    model, given = bert(), tokens(2, 9)
    inputs = {"input_ids": given["input_ids"], "token_type_ids": given["input_ids"] % 2, **given}
    config = pybuda.config._get_global_compiler_config()
    config.default_df_override, config.balancer_policy = pybuda._C.Float16_b, "Ribbon"
    config.balancer_op_override("matmul_1", "grid_shape", (1, 2))
    device = pybuda.TTDevice("tt0", arch=BackendDevice.Grayskull)
    device.place_module(pybuda.PyTorchModule("bert", model))
    device.push_to_inputs(transformers.BatchEncoding(inputs))
    device.push_to_inputs(*inputs.values())
    outputs = pybuda.run_inference(input_count=2)
    for _ in range(2):
        assert_gives(outputs.get(timeout=60), *model(**inputs).values())
    (line,) = [it.message for it in caplog.records if it.name == "tilecast.compat"]
    assert all(it in line for it in ("policy=Ribbon", "balancer_op_override", "arch=Grayskull"))
    assert "default_df_override" not in line


def test_only_so_many_sets_are_taken_and_some_may_come_later():
    module, sets = Affine(), torch.randn(4, 2, 4)
    device = pybuda.TTDevice("tt0", module=module)
    device.push_to_inputs(sets[0])
    device.push_to_inputs([pybuda.Tensor.create_from_torch(sets[1])])
    outputs = pybuda.run_inference()
    pybuda.sync()
    assert outputs.qsize() == 1
    assert pybuda.run_inference(input_count=3) is outputs
    for x in sets[2:]:
        reused = x.clone()
        device.push_to_inputs(reused)
        reused.zero_()
    for x in sets:
        assert_gives(outputs.get(timeout=60), module.expected(x))
    with pytest.raises(RuntimeError, match="batch size mismatch"):
        device.push_to_inputs(torch.ones(3, 4))


def test_a_module_runs_by_itself_and_replaces_the_last():
    first, second, x = Affine("first"), Affine("second"), torch.randn(2, 4)
    assert pybuda.run_inference() is None
    assert_gives(first.run(x), first.expected(x))
    assert_gives(first.run({"x": -x}), first.expected(-x))
    own = queue.Queue()
    assert pybuda.run_inference(second, [{"x": x[:1]}], output_queue=own, _sequential=True) is own
    assert_gives(own.get_nowait(), second.expected(x[:1]))
    with pytest.raises(RuntimeError, match="input_count is 3"):
        pybuda.run_inference(second, [(x,), (x,)], input_count=3)


def test_the_split_form_over_three_devices():
    table, module, tap = torch.nn.Embedding(5, 4), Affine(), queue.Queue()
    embed = pybuda.PyTorchModule("embed", table)
    first = pybuda.CPUDevice("cpu0", module=embed, input_dtypes=[torch.int64])
    pybuda.TTDevice("tt0", module=[module, pybuda.PyTorchModule("tanh", torch.nn.Tanh())])
    pybuda.CPUDevice("cpu1", module=pybuda.PyTorchModule("drop", torch.nn.Dropout()))
    ids = torch.tensor([1, 4])
    outputs = pybuda.initialize_pipeline(False, sample_inputs=[ids], d2d_fwd_queues=[tap])
    for pushed in (ids.float(), ids + 1, ids):
        first.push_to_inputs(pushed)
    pybuda.run_forward(input_count=3)
    assert_gives(outputs.get(timeout=60), module.expected(table(ids)).tanh())
    assert_gives(tap.get(timeout=60), table(ids))
    with pytest.raises(IndexError):
        outputs.get(timeout=60)
    assert pybuda.error_raised() and outputs.get(timeout=60)
    pybuda.shutdown()
    with pytest.raises(RuntimeError, match="initialize_pipeline"):
        pybuda.run_forward()


class Difference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)

    def forward(self, a, b):
        return {"difference": self.layer(a) - b, "nothing": None}


def test_an_image_is_a_tcast_file_that_outlives_a_reset(tmp_path):
    model, path = Difference(), tmp_path / "images" / "model.tti"
    a, b = torch.randn(2, 64), torch.randn(2, 1)
    device = pybuda.TTDevice("tt0", module=pybuda.PyTorchModule("model", model))
    device.compile_to_image(
        img_path=path, sample_inputs={"b": b, "a": a}, verify_cfg=VerifyConfig()
    )
    pybuda.pybuda_reset()
    assert [*model.state_dict()] == ["layer.weight", "layer.bias"]
    assert pybuda.TTDeviceImage.load_from_disk(path).get_input_shapes() == [[2, 1], [2, 64]]
    pybuda.TTDevice.load_image(img_path=path).push_to_inputs(b, a)
    assert_gives(pybuda.run_inference().get(timeout=60), model(a, b)["difference"])
    assert tc.compare(model(a, b), tc.load(path)(a, b), tolerance=1e-3)


def test_an_image_of_several_modules_and_a_sample_of_another_type(tmp_path):
    layers, x = [torch.nn.Linear(3, 4), torch.nn.ReLU()], torch.randn(2, 3)
    modules = [pybuda.PyTorchModule(f"m{at}", it) for at, it in enumerate(layers)]
    device = pybuda.TTDevice("tt0", module=modules)
    image = device.compile_to_image(img_path=tmp_path / "a.tti", sample_inputs=[x.bfloat16()])
    pybuda.pybuda_reset()
    pybuda.TTDevice.load_image(img=image).push_to_inputs(x.bfloat16())
    assert_gives(pybuda.run_inference().get(), layers[0](x.bfloat16().float()).relu())


@pytest.mark.parametrize(
    ("override", "fallback", "precision"),
    [(None, "Float16_b", "16bit"), (None, "Float32", "float32"), ("Bfp8_b", "Float32", "8bit")],
)
def test_data_formats_pick_the_precision(tmp_path, override, fallback, precision):
    pybuda.set_configuration_options(default_df_override=override and pybuda.DataFormat[override])
    device = pybuda.TTDevice("tt0", module=Affine(), fp32_fallback=pybuda.DataFormat[fallback])
    device.compile_to_image(img_path=tmp_path / "a.tti", sample_inputs=(torch.ones(1, 4),))
    assert tc.load(tmp_path / "a.tti")._module.options.precision_of("") == precision


def test_the_environment_can_name_the_data_format(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PYBUDA_DEFAULT_DF", "Float32")
    device = pybuda.TTDevice("tt0", module=Affine())
    device.compile_to_image(img_path=tmp_path / "a.tti", sample_inputs=(torch.ones(1, 4),))
    assert tc.load(tmp_path / "a.tti")._module.options.precision_of("") == "float32"
    assert "PYBUDA_DEFAULT_DF" not in caplog.text


def test_an_image_with_no_mask_loads_under_skip_padding(tmp_path, caplog):
    module, x, path = Affine(), torch.ones(1, 4), tmp_path / "a.tti"
    pybuda.TTDevice("tt0", module=module).compile_to_image(img_path=path, sample_inputs=(x,))
    pybuda.pybuda_reset()
    compat.install(skip_padding=True)
    pybuda.TTDevice.load_image(img_path=path).push_to_inputs(x.numpy())
    assert_gives(pybuda.run_inference().get(), module.expected(x))
    assert "skip_padding=True" in caplog.text


def test_skip_padding_passes_through():
    compat.install(skip_padding=True)
    model, inputs = bert(num_hidden_layers=1), tokens(2, 9)
    module = pybuda.PyTorchModule("bert", model)
    outputs = pybuda.run_inference(module, [inputs], _verify_cfg=VerifyConfig()).get()
    assert_gives(outputs, *(it * inputs["attention_mask"] for it in model(**inputs).values()))


class Drifting(torch.nn.Module):
    """Its compiled form doubles the result, which a correlation alone would not show."""

    def forward(self, x):
        return x * (2 if torch.compiler.is_exporting() else 1)


def test_verification():
    with pytest.raises(AssertionError, match="data mismatch"):
        verify_module(pybuda.PyTorchModule("drifting", Drifting()), [(2, 8)], VerifyConfig())
    module = Affine()
    module.weight = pybuda.Parameter(4, 4)
    assert verify_module(module, [(2, 4)], VerifyConfig(pcc=0.999))[0].modules == [module]
    with pytest.raises(tc.Error, match="test_kind"):
        verify_module(module, [(2, 4)], VerifyConfig(test_kind=TestKind.TRAINING))


def test_a_transformers_pipeline():
    config = bert(num_hidden_layers=1).config
    parts = {"model": transformers.BertForSequenceClassification(config).eval()}
    parts["tokenizer"] = word_tokenizer()
    ours = pipeline("text-classification", **parts)
    (expected,) = transformers.pipeline("text-classification", **parts)("w1 w7 w3")
    assert ours("w1 w7 w3") == [{**expected, "score": pytest.approx(expected["score"], 1e-3)}]
    assert len(ours.model.programs) == 1 and pybuda.transformers.pipeline is pipeline


@pytest.mark.parametrize("batch", ["1", "N"])
def test_an_onnx_module(batch, tmp_path):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[{batch}, 4] x, float[{batch}, 4] y) => (float[{batch}, 4] z)
        {{ z = Sub(x, y) }}""")
    module, (x, y) = pybuda.OnnxModule("onnx", model, "unread.onnx"), torch.randn(2, 3, 4)
    assert_gives(pybuda.run_inference(module, [(x, y)], _verify_cfg=VerifyConfig()).get(), x - y)
    assert_gives(pybuda.run_inference(module, [{"y": x, "x": y}]).get(), y - x)
    pybuda.pybuda_reset()
    device, module.input_names = pybuda.TTDevice("tt0", module=module), []
    device.compile_to_image(img_path=tmp_path / "onnx.tti", sample_inputs=(x[:1], y[:1]))
    pybuda.pybuda_reset()
    pybuda.TTDevice.load_image(img_path=tmp_path / "onnx.tti").push_to_inputs(x[1:2], y[1:2])
    assert_gives(pybuda.run_inference().get(), (x - y)[1:2])


def looping_back():
    pybuda.config._get_global_compiler_config().loopback_outputs = {"past": 1}
    Affine().run(torch.ones(1, 4))


def pushing_to_the_second():
    pybuda.TTDevice("tt0", module=Affine())
    pybuda.TTDevice("tt1", module=Affine()).push_to_inputs(torch.ones(1, 4))
    pybuda.run_inference()


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: pybuda.OnnxModule("m", "m.onnx", "m.onnx"), "str is no onnx.ModelProto"),
        (lambda: pybuda.TFModule, "pybuda.TFModule is not supported"),
        (lambda: pybuda.initialize_pipeline(training=True), "with training is not supported"),
        (lambda: pybuda.TTDevice("tt0", optimizer="sgd"), "with optimizer is not supported"),
        (lambda: pybuda.set_configuration_options(balancer="NLP"), "balancer is not supported"),
        (lambda: pybuda.PyTorchModule("f", print), "no torch.nn.Module"),
        (lambda: pybuda.TTDevice("tt0", module=[Affine(), Affine()]), "already placed"),
        (lambda: pybuda.TTDevice("tt0", module=torch.nn.Tanh()), "cannot place a Tanh"),
        (lambda: pybuda.run_inference(Affine(), _sequential=True), "cannot wait"),
        (lambda: pybuda.TTDevice.load_image(img_path="absent.tti"), "absent.tti"),
        (looping_back, "loopback_outputs is not supported"),
        (pushing_to_the_second, "'tt1': it has inputs, but TTDevice 'tt0' comes first"),
    ],
)
def test_refusals_name_their_cause(action, words):
    with pytest.raises(tc.Error, match=words):
        action()
