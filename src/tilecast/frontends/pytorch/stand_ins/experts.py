"""Mixtures of experts, in the one form that says row by row which expert is used."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

_EQUIVALENT = None, "auto", "eager", "grouped_mm"


def choosing_by_index(moe: ModuleType) -> Callable[..., Any]:
    """For `ExpertsInterface.get_interface`. The importer makes an indexed product of it."""
    original = moe.ExpertsInterface.get_interface

    def choose(interface: object, name: str | None, default: Callable[..., Any]) -> Any:
        chosen = original(interface, name, default)
        is_own = getattr(chosen, "__module__", "").startswith("transformers.")
        return moe.batched_mm_experts_forward if is_own and name in _EQUIVALENT else chosen

    return choose
