"""Puts the stand-ins in the place of transformers' functions, for one thread."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import torch

from tilecast.frontends.pytorch.isolation import ONE_AT_A_TIME, on_this_thread
from tilecast.frontends.pytorch.stand_ins import assertions, experts, rotary, scans

# By the name that a model's file knows the function by.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch_chunk_gated_delta_rule": scans.gated_delta_rule,
    "chunk_kimi_delta_attention": scans.gated_delta_rule,
    "mamba2_chunk_scan": scans.mamba2_scan,
    "mamba_scan_forward": scans.mamba_scan,
    "torch_compilable_check": assertions.check,
}


@contextmanager
def standing_in(replica: torch.nn.Module) -> Iterator[None]:
    """It also changes layers of the module, which must be a private copy."""
    with ExitStack() as restore:
        restore.enter_context(_replaced(replica, _FUNCTIONS))
        restore.enter_context(on_this_thread(torch, "_check_tensor_all_with", assertions.check_all))
        if moe := sys.modules.get("transformers.integrations.moe"):
            choice = experts.choosing_by_index(moe)
            restore.enter_context(on_this_thread(moe.ExpertsInterface, "get_interface", choice))
        for layer in replica.modules():
            rotary.make_stateless(layer)
        yield


@contextmanager
def assertions_off(module: torch.nn.Module) -> Iterator[None]:
    """Those that transformers makes of values, for a trial on inputs that mean nothing."""
    with ONE_AT_A_TIME.held, _replaced(module, {"torch_compilable_check": assertions.ignore}):
        yield


@contextmanager
def _replaced(
    module: torch.nn.Module, stand_ins: Mapping[str, Callable[..., Any]]
) -> Iterator[None]:
    """In the files of transformers that the module's layers come from. A user's patch stays."""
    homes = {kind.__module__ for layer in module.modules() for kind in type(layer).__mro__}
    with ExitStack() as restore:
        for file in (sys.modules[home] for home in homes if home.startswith("transformers.")):
            for name in stand_ins.keys() & vars(file).keys():
                if place := _place_of(file, name):
                    either = _where_it_fits(stand_ins[name], getattr(*place))
                    restore.enter_context(on_this_thread(*place, either))
        yield


def _place_of(file: ModuleType, name: str) -> tuple[object, str] | None:
    """None if the function is not transformers' own. The `kernels` package makes some layers."""
    is_layer = isinstance(function := getattr(file, name), torch.nn.Module)
    code = function.forward if is_layer else function
    home = getattr(code, "__globals__", {}).get("__name__", "")
    if not home.startswith(("transformers.", "kernels.")):
        return None
    return (function, "forward") if is_layer else (file, name)


def _where_it_fits(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """A tensor that ours does not know, such as the bounds of packed sequences, needs theirs."""
    signature = inspect.signature(ours)

    def either(*args: Any, **kwargs: Any) -> Any:
        unknown = kwargs.keys() - signature.parameters.keys()
        if any(torch.is_tensor(kwargs[name]) and name not in _PASSED_ALONG for name in unknown):
            return theirs(*args, **kwargs)
        known = {name: it for name, it in kwargs.items() if name not in unknown}
        try:
            signature.bind(*args, **known)
        except TypeError:
            return theirs(*args, **kwargs)
        return ours(*args, **known)

    return either


# Layers hand all of their keywords down, and these mean nothing to the functions above.
_PASSED_ALONG = {"position_ids", "cache_position", "token_type_ids", "mm_token_type_ids"}
