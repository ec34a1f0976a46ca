"""The same base class for training, under the name that it has for PyTorch's optimisers."""

from tilecast.compat.pybuda.schedulers import LearningRateScheduler
from tilecast.compat.refusals import refusing

__getattr__ = refusing("pybuda.torch_schedulers")

TorchLearningRateScheduler = LearningRateScheduler
