"""What the bodies of all requests share."""

from typing import Annotated, Any, Self, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import from_json

from tilecast.serving.http.failures import Refusal

T = TypeVar("T")

MOST_ITEMS = 2048
Many: TypeAlias = Annotated[list[T], Field(min_length=1, max_length=MOST_ITEMS, fail_fast=True)]


class Part(BaseModel):
    """An object in a body. A null is as good as left out, and so is a field that is not known."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class Body(Part):
    """A parameter that is not known is refused, since it might have changed the answer."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = None

    @classmethod
    def parsed(cls, data: bytes) -> Self:
        try:
            document = from_json(data, allow_inf_nan=False, cache_strings="keys")
        except ValueError as error:
            raise Refusal(400, f"the body is not valid JSON: {error}") from None
        return cls.model_validate(document)
