import ctypes

import pytest

from tilecast.backends.cpu import jit
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.targets import PORTABLE


def test_code_loads_after_a_link_has_failed():
    broken, sound = Code(PORTABLE, "broken", 0), Code(PORTABLE, "sound", 0)
    broken.give(broken.call("no_such_routine"))
    sound.give(7)
    with pytest.raises(RuntimeError, match="materialize"):
        jit.load(broken)
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(jit.load(sound))() == 7
