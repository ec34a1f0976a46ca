"""Makes a vendor's module names stand for the packages beside this file."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from tilecast.compat import settings
from tilecast.compat.import_hooks import after_import
from tilecast.compat.refusals import UnsupportedModule
from tilecast.errors import OptionError
from tilecast.runtime.options import Options

VENDORS = ("pybuda", "ttnn", "torch_atb", "torch_npu", "acl")
_HOME = "tilecast.compat."


class VendorFinder(MetaPathFinder, Loader):
    """Both names give the same module, so its classes and its state exist once."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in VENDORS:
            return None
        if (ours := find_spec(_HOME + name)) is None:
            raise UnsupportedModule(name)
        is_package = ours.submodule_search_locations is not None
        return ModuleSpec(name, self, origin=ours.origin, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        import_module(_HOME + name)
        # Submodules too: importing one anew would overwrite a function of its name in the parent.
        for ours, loaded in [*sys.modules.items()]:
            if f"{ours}.".startswith(f"{_HOME}{name}."):
                sys.modules[ours.removeprefix(_HOME)] = loaded


def supply_vendors(options: Options) -> None:
    settings.options = options
    if not _is_supplied():
        sys.meta_path.insert(0, VendorFinder())
        after_import("torch", import_module(_HOME + "torch_npu").extend_torch)


def inherit(device: str, skip_padding: bool) -> None:
    """In a child process, take the parent's options unless the child has chosen its own."""
    if not _is_supplied():
        supply_vendors(Options(device=device, skip_padding=skip_padding))


def _is_supplied() -> bool:
    return any(isinstance(finder, VendorFinder) for finder in sys.meta_path)


def require_no_other_vendor() -> None:
    """A package that is already imported would go on being used, with nothing to show it."""
    for name in VENDORS:
        if name in sys.modules and sys.modules[name] is not sys.modules.get(_HOME + name):
            fix = "call `tilecast.compat.install()` before importing it"
            raise OptionError(f"another {name} is already imported", fix=fix)
