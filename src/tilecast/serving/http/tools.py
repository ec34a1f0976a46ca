"""Tools: how a model is told of them, and how its calls are found in what it writes.

A call is a JSON object with a `name` and `arguments`, alone or in a list. It stands between
Hermes' tags, as Qwen and SmolLM write it, or is the whole reply, as with Llama and Mistral.
"""

import json
import re
import secrets
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import from_json

from tilecast.serving.http.bodies import Part
from tilecast.serving.http.generation import Json

OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_TAGGED = re.compile(rf"{OPEN}(.*?)(?:{_CLOSE}|\Z)", re.DOTALL)
_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


class _Function(Part):
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(Part):
    type: Literal["function"]
    function: _Function


def schema_of_a_call(tools: Sequence[Tool], key: str) -> Json:
    """`key` is the model's word for the arguments."""

    def call_of(number: int, function: _Function) -> Json:
        # With an id of its own, the references in it still start from its own root.
        arguments = (function.parameters or _NO_PARAMETERS) | {"$id": f"urn:tool:{number}"}
        return {
            "type": "object",
            "properties": {"name": {"const": function.name}, key: {"type": "object"} | arguments},
            "required": ["name", key],
            "additionalProperties": False,
        }

    return {"anyOf": [call_of(number, tool.function) for number, tool in enumerate(tools)]}


def spelled_out(messages: Sequence[Json], tools: Sequence[Json]) -> list[Json]:
    """For a chat template that knows nothing of tools: the same, in plain turns."""
    turns: list[Json] = []
    for message in messages:
        role, parts = message["role"], [message["content"]]
        calls = (call["function"] for call in message.get("tool_calls", ()))
        parts += (f"{OPEN}\n{_dumped(call)}\n{_CLOSE}" for call in calls)
        if role == "tool":
            role, parts = "user", ["<tool_response>", *parts, "</tool_response>"]
            if turns and turns[-1]["role"] == role:
                parts.insert(0, turns.pop()["content"])
        turns.append({"role": role, "content": _joined(parts)})
    if tools:  # in the first turn, since some templates have no system's
        listed = "\n".join(_dumped(tool["function"]) for tool in tools)
        example = '{"name": NAME, "arguments": {...}}'
        note = f"These functions exist:\n{listed}\nTo call one, write {OPEN}{example}{_CLOSE}"
        turns[0]["content"] = _joined([f"{note}\n", turns[0]["content"]])
    return turns


def _joined(contents: Sequence[Any]) -> Any:
    """As lines. One with an image is a list of parts, and then so is the whole."""
    contents = [content for content in contents if content]
    if all(isinstance(content, str) for content in contents):
        return "\n".join(contents)
    listed = (
        [{"type": "text", "text": f"{it}\n"}] if isinstance(it, str) else it for it in contents
    )
    return [part for parts in listed for part in parts]


class Reply:
    """Splits a reply into text and calls as it comes. What may be a call is held to the end."""

    def __init__(self, names: Collection[str]) -> None:
        self._names, self._held, self._has_begun = names, "", False

    def add(self, piece: str) -> str:
        """Gives the text that is now known to be no call."""
        text = self._held + piece
        if not self._names:
            return text
        if not self._has_begun and text.lstrip()[:1] in "{[":
            end = 0
        elif (end := text.find(OPEN)) < 0:
            tails = range(max(len(text) - len(OPEN), 0), len(text) + 1)
            end = next(at for at in tails if OPEN.startswith(text[at:]))
        self._held, self._has_begun = text[end:], self._has_begun or end > 0
        return text[:end]

    def finish(self) -> tuple[str, list[Json]]:
        """The rest of the text, and the calls. If any is not well formed, all stays text."""
        tagged = _TAGGED.findall(self._held)
        for parts, rest in ([self._held], ""), (tagged, _TAGGED.sub("", self._held).strip()):
            if (calls := [self._calls_in(part) for part in parts]) and all(calls):
                return rest, [call for listed in calls for call in listed]
        return self._held, []

    def _calls_in(self, text: str) -> list[Json]:
        try:
            found = from_json(text, allow_inf_nan=False)
        except ValueError:
            return []
        calls = []
        for call in found if isinstance(found, list) else [found]:
            if not isinstance(call, dict) or call.get("name") not in [*self._names]:
                return []
            if not isinstance(arguments := call.get("arguments", call.get("parameters", {})), dict):
                return []
            function = {"name": call["name"], "arguments": _dumped(arguments)}
            id_ = secrets.token_hex(5)[:9]  # Mistral's template takes only nine letters or digits
            calls.append({"id": id_, "type": "function", "function": function})
        return calls


def _dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
