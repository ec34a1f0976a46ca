import pytest


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder for one test."""
    monkeypatch.setenv("TILECAST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
