"""What PyBuda's conftest calls between tests. Its back end for `torch.compile` is refused."""

from tilecast.compat.refusals import refusing

__getattr__ = refusing("pybuda.torch_compile")


def reset_state() -> None:
    """With no back end, there is no state to reset."""
