"""Devices and streams. Work is done in the order of the calls, so a stream is only a number."""

from itertools import count

from tilecast.compat.refusals import refusing

SUCCESS = 0
_streams = count(1)

__getattr__ = refusing("acl.rt")


def create_stream() -> tuple[int, int]:
    return next(_streams), SUCCESS


def _succeed(device_or_stream: int = 0) -> int:
    return SUCCESS


set_device = reset_device = synchronize_device = synchronize_stream = destroy_stream = _succeed
