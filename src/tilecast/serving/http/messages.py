"""OpenAI's messages, and their form for a chat template."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from tilecast.serving.http.bodies import Part


class _Content(Part):
    type: str
    text: str = ""
    refusal: str = ""

    @field_validator("type")
    @classmethod
    def _is_text(cls, kind: str) -> str:
        if kind not in ("text", "refusal"):
            raise ValueError(f"only text is supported in a message, and not {kind!r:.40}")
        return kind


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

    def for_template(self) -> dict[str, Any]:
        message = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
        if self.tool_calls:
            message["tool_calls"] = [call.for_template() for call in self.tool_calls]
        text = self.content
        if not isinstance(text, str):
            text = "\n".join(part.text or part.refusal for part in text)
        return {"role": self.role.replace("developer", "system"), "content": text} | message
