"""Ascend's runtime library."""

from tilecast.compat.refusals import refusing

__getattr__ = refusing("acl")
