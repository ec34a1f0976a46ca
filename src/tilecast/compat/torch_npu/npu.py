"""`torch.npu`: one device, on which every call has ended by the time that it returns."""

from tilecast.compat.refusals import refusing

__getattr__ = refusing("torch.npu")


def is_available() -> bool:
    """Libraries that were told otherwise would use the device "npu", which torch does not have."""
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def get_device_name(device: object = None) -> str:
    """Programs look for the family in it, and skip their work on any other."""
    return "Ascend910B (tilecast)"


def set_device(device: object) -> None:
    """Any number names the one device."""


def synchronize(device: object = None) -> None:
    """There is nothing to wait for."""


def empty_cache() -> None:
    """Nothing is held back."""
