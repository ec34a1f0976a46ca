"""A careless call gets one of tilecast's errors, which names what is wrong."""

import numpy as np
import pybuda
import pytest
import torch
import torch_atb
import ttnn
from pybuda import CPUDevice, PyTorchModule, TTDevice, VerifyConfig
from pybuda.verify import verify_module

import tilecast as tc

X = torch.ones(2, 4)


def relu():
    return PyTorchModule("relu", torch.nn.ReLU())


MISTAKES = {
    "missing a required argument: 'name'": lambda: TTDevice(),
    "unexpected keyword argument 'chips'": lambda: TTDevice("tt0", chips=2),
    "unexpected keyword argument 'nonsense'": lambda: pybuda.CompilerConfig(nonsense=True),
    "unexpected keyword argument 'dtype'": lambda: pybuda.Parameter(2, dtype=torch.int8),
    "missing a required argument: 'module'": lambda: PyTorchModule(torch.nn.ReLU()),
    "name cannot be this ReLU; give str": lambda: PyTorchModule(torch.nn.ReLU(), "relu"),
    "wrap it in a pybuda.PyTorchModule": lambda: TTDevice("tt0", module=torch.nn.ReLU()),
    r"input_dtypes .* give list\[dtype": lambda: CPUDevice("cpu0", input_dtypes=["float32"]),
    "pcc cannot be this str": lambda: VerifyConfig(pcc="0.9"),
    "relative_atol cannot be this int": lambda: VerifyConfig(relative_atol=10**400),
    "give pybuda.VerifyConfig": lambda: verify_module(relu(), [(2, 4)], None),
    "input_shapes cannot be this tuple": lambda: verify_module(relu(), (2, 4), VerifyConfig()),
    "verify_module: .*negative": lambda: verify_module(relu(), [(-2,)], VerifyConfig()),
    "Parameter: .*negative": lambda: pybuda.Parameter(-1),
    "a NumPy array": lambda: pybuda.Tensor.create_from_torch(np.array(["a"])),
    "key that is no string": lambda: TTDevice("tt0").push_to_inputs({0: X}),
    "too many positional": lambda: pybuda.run_forward(1, True, 2),
    "output_queue is list": lambda: pybuda.run_inference(relu(), [(X,)], output_queue=[]),
    "img cannot be this str": lambda: TTDevice.load_image(img="model.tti"),
    "scale cannot be": lambda: torch_atb.ActivationParam(scale=10**400),
    "index cannot be this str": lambda: torch_atb.Node(["y"]).get_output("y"),
    "ttnn.round: .*out of range": lambda: ttnn.round(ttnn.zeros([1]), decimals=10**400),
    "corerangeset: .*out of range": lambda: ttnn.num_cores_to_corerangeset(1, []),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    try:
        with pytest.raises(tc.InputError, match=message):
            MISTAKES[message]()
    finally:
        pybuda.pybuda_reset()
