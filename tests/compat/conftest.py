import pytest

import tilecast.compat

tilecast.compat.install()


@pytest.fixture
def device():
    """One of ttnn's."""
    import ttnn

    with ttnn.manage_device(device_id=0) as opened:
        yield opened
