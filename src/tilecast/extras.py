"""Optional dependencies."""

from importlib.util import find_spec

from tilecast.errors import ResourceError


def require_extra(extra: str, *packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        fix = f"install tilecast with its `{extra}` extra"
        raise ResourceError(f"{' and '.join(missing)} cannot be imported", fix=fix)
