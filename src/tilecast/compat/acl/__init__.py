"""Ascend's runtime library. Its calls give a status, which is always that of success."""

from tilecast.compat.acl import rt
from tilecast.compat.refusals import refusing

__all__ = ["finalize", "init", "rt"]
__getattr__ = refusing("acl")


def init(config_path: str = "") -> int:
    return rt.SUCCESS


def finalize() -> int:
    return rt.SUCCESS
