"""Run by Python as a child process starts. It imports tilecast only when that is needed."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec


class _FirstUse:
    """Supplies the vendors' packages when one of `triggers` is first looked for."""

    def __init__(self, triggers: list[str], device: str, skip_padding: bool) -> None:
        self._triggers, self._device, self._skip_padding = triggers, device, skip_padding

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._triggers:
            return None
        self._triggers = []
        from tilecast.compat.aliases import inherit

        inherit(self._device, self._skip_padding)
        return find_spec(name)


def _start() -> None:
    import json

    inherited = json.loads(os.environ.get("_TILECAST_COMPAT", "{}"))
    if inherited.pop("prefix", None) == sys.prefix:  # another Python may have no tilecast
        sys.meta_path.insert(0, _FirstUse(**inherited))

    # Python runs only the first module of this name, and the user's own must run too.
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (hidden := PathFinder.find_spec(__name__, others)) and hidden.loader:
        sys.modules[__name__] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _start()
