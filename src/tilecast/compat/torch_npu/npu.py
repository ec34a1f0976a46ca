"""`torch.npu`."""

from tilecast.compat.refusals import refusing

__getattr__ = refusing("torch.npu")


def is_available() -> bool:
    return False


def synchronize(device: object = None) -> None:
    """Every call has ended by the time that it returns."""
