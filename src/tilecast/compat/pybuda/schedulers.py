"""A base class for training. A program may derive from it, so long as it makes no instance."""

from tilecast.compat.refusals import refuse, refusing

__getattr__ = refusing("pybuda.schedulers")


class LearningRateScheduler:
    def __init__(self, optimizer: object) -> None:
        refuse(f"training, with a {type(self).__name__},")
