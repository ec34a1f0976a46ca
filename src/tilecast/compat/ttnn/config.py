"""`ttnn.CONFIG`. It steers reports and checks of the hardware, so it is only kept and read back."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from tilecast.compat import ttnn
from tilecast.compat.refusals import log_ignored_once, refuse, refusing, reported

__all__ = ["CONFIG", "CONFIG_OVERRIDES", "CONFIG_PATH", "Config", "load_config_from_dictionary"]
__all__ += ["load_config_from_json_file", "manage_config"]

_CACHE = Path("~/.cache/ttnn").expanduser()
_SWITCHES = """
    enable_model_cache validate_program_args throw_exception_on_fallback enable_logging
    enable_graph_report enable_graph_python_stack_traces enable_detailed_buffer_report
    enable_detailed_tensor_report enable_comparison_mode comparison_mode_should_raise_exception
    strict_ccl_topology
"""
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(_SWITCHES.split(), False),
    "enable_fast_runtime_mode": True,
    "comparison_mode_pcc": 0.9999,
    "cache_path": _CACHE,
    "model_cache_path": _CACHE / "models",
    "tmp_dir": Path(gettempdir(), "ttnn"),
    "root_report_path": Path("generated/ttnn/reports"),
    "report_name": None,
}


class Config:
    __getattr__ = refusing("ttnn.Config")

    def __init__(self, other: "Config | None" = None) -> None:
        vars(self).update(_DEFAULTS if other is None else vars(other))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _DEFAULTS:
            refuse(f"ttnn.CONFIG.{name}")
        if name == "enable_comparison_mode" and value:  # a test would pass with nothing compared
            refuse("ttnn's comparison mode", "compare with `ttnn.get_golden_function(op)`")
        if _DEFAULTS[name] is False and value:
            log_ignored_once("ttnn.CONFIG", {name: value})
        vars(self)[name] = Path(value) if isinstance(_DEFAULTS[name], Path) else value

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


def _current() -> Config:
    """Tests put a saved copy back, by assigning to `ttnn.CONFIG`."""
    return vars(ttnn).get("CONFIG", CONFIG)


@contextmanager
def manage_config(name: str, value: object) -> Iterator[None]:
    config = _current()
    before = getattr(config, name)
    setattr(config, name, value)
    try:
        yield
    finally:
        vars(config)[name] = before


@reported("ttnn.load_config_from_dictionary")
def load_config_from_dictionary(config: Mapping[str, object], from_file: bool = False) -> None:
    for name, value in config.items():
        setattr(_current(), name, value)


@reported("ttnn.load_config_from_json_file", OSError)
def load_config_from_json_file(json_path: str | Path) -> None:
    load_config_from_dictionary(json.loads(Path(json_path).read_text(encoding="utf-8")))


CONFIG = Config()
CONFIG_PATH = Path(_path) if (_path := os.environ.get("TTNN_CONFIG_PATH")) else None
CONFIG_OVERRIDES = os.environ.get("TTNN_CONFIG_OVERRIDES") or None
if CONFIG_PATH and CONFIG_PATH.exists():
    load_config_from_json_file(CONFIG_PATH)
if CONFIG_OVERRIDES:
    with reported("TTNN_CONFIG_OVERRIDES"):
        load_config_from_dictionary(json.loads(CONFIG_OVERRIDES))
