"""Measures the most that the device does in a second, for profiles."""

from functools import cache, partial

import torch

from tilecast.backends.cuda.device import Device, Work
from tilecast.backends.cuda.libraries import float32_sums
from tilecast.runtime.profile import Ceilings

_TRIES = 4


@cache
def measure_ceilings(device: Device) -> Ceilings:
    def best_rate(amount: int, work: Work) -> float:
        return amount / min(device.seconds(work) for _ in range(_TRIES))

    side, flops = device.probe_size, {}
    with device.turn(), float32_sums():
        for precision, dtype in (("16bit", torch.bfloat16), ("float32", torch.float32)):
            a, out = torch.ones(2, side, side, dtype=dtype, device=device.place)
            flops[precision] = best_rate(2 * side**3, partial(torch.mm, a, a, out=out))
        return Ceilings(flops, best_rate(2 * a.nbytes, partial(out.copy_, a)))
