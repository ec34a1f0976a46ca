"""The table in which a front end finds the translation of each op of its source."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Translation: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Translation)


class Translations(dict[str, Translation]):
    def translates(self, *names: str) -> Callable[[F], F]:
        """A decorator, which enters its function under each name."""

        def register(function: F) -> F:
            assert self.keys().isdisjoint(names), f"translated twice: {names}"
            self.update(dict.fromkeys(names, function))
            return function

        return register
