"""Arithmetic on tiles."""

from tilecast.compat.refusals import refusing

__getattr__ = refusing("pybuda.utils")

TILE_DIM = 32


def round_up_div(n: int, d: int) -> int:
    return -(-n // d)


def align_up(v: int, a: int) -> int:
    return round_up_div(v, a) * a


def align_up_tile(v: int) -> int:
    return align_up(v, TILE_DIM)
