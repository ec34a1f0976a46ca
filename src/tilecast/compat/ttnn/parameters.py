"""The containers of a preprocessed model: dicts whose keys can be read as attributes."""

from typing import Any


class MissingKey(KeyError, AttributeError):
    """ttnn raises a KeyError, and `hasattr` and `copy` need an AttributeError."""


class DotAccessDict(dict[Any, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise MissingKey(name)
        return self[name]

    def __delattr__(self, name: str) -> None:
        del self[name]


class ParameterDict(DotAccessDict):
    pass


class ParameterList(list[Any]):
    def __contains__(self, index: Any) -> bool:
        """As for a dict, this asks for a key."""
        return index < len(self)


class ModuleArgs(DotAccessDict):
    """The settings of a torch layer, and the sizes of the image that it was given."""


class Conv2dArgs(ModuleArgs):
    pass


class ConvTranspose2dArgs(ModuleArgs):
    pass


class MaxPool2dArgs(ModuleArgs):
    pass


class GroupNormArgs(ModuleArgs):
    pass


def make_parameter_dict(dictionary: dict[Any, Any]) -> ParameterDict:
    return _nested(dictionary, ParameterDict, (ModuleArgs,))


def make_dot_access_dict(
    dictionary: dict[Any, Any], *, ignore_types: tuple[type, ...] | None = None
) -> DotAccessDict:
    return _nested(dictionary, DotAccessDict, ignore_types or ())


def _nested(value: Any, kind: type[DotAccessDict], kept: tuple[type, ...]) -> Any:
    if not isinstance(value, dict) or type(value) is kind or isinstance(value, kept):
        return value
    return kind({key: _nested(item, kind, kept) for key, item in value.items()})
