"""OpenAI's messages, and their form for a chat template."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tilecast.serving.http.bodies import Part
from tilecast.serving.http.images import ImageUrl


class _Content(Part):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: ImageUrl | None = None

    @field_validator("type")
    @classmethod
    def _is_known(cls, kind: str) -> str:
        if kind not in ("text", "refusal", "image_url"):
            raise ValueError(
                f"only text and images are supported in a message, and not {kind!r:.40}"
            )
        return kind

    @model_validator(mode="after")
    def _has_its_image(self) -> Self:
        if (self.type == "image_url") != (self.image_url is not None):
            raise ValueError("a part has an image_url if and only if that is its type")
        return self

    def for_template(self) -> dict[str, Any]:
        text = {"type": "text", "text": self.text or self.refusal}
        return {"type": "image"} if self.image_url else text


class _CalledFunction(Part):
    name: str
    arguments: str


class _ToolCall(Part):
    id: str
    type: Literal["function"] = "function"
    function: _CalledFunction

    def for_template(self) -> dict[str, Any]:
        """Templates take the arguments as an object, where OpenAI has its JSON."""
        try:
            arguments = json.loads(self.function.arguments or "{}")
        except (ValueError, RecursionError):
            arguments = self.function.arguments
        function = {"name": self.function.name, "arguments": arguments}
        return {"id": self.id, "type": self.type, "function": function}


class Message(Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[_Content], Field(fail_fast=True)] = ""
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: Annotated[list[_ToolCall], Field(fail_fast=True)] = []

    @property
    def images(self) -> list[ImageUrl]:
        parts = () if isinstance(self.content, str) else self.content
        return [part.image_url for part in parts if part.image_url]

    def for_template(self) -> dict[str, Any]:
        message = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
        if self.tool_calls:
            message["tool_calls"] = [call.for_template() for call in self.tool_calls]
        content: Any = self.content
        if self.images:
            content = [part.for_template() for part in content]
        elif not isinstance(content, str):
            content = "\n".join(part.text or part.refusal for part in content)
        return {"role": self.role.replace("developer", "system"), "content": content} | message
