"""/v1/chat/completions."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from tilecast.pipelines.chat import render_chat
from tilecast.pipelines.generation.job import Completion, Job
from tilecast.serving.admission import require_few_characters, require_few_tokens
from tilecast.serving.decoding import Delta
from tilecast.serving.http.bodies import Many, Part
from tilecast.serving.http.failures import Refusal
from tilecast.serving.http.generation import Events, Generation, GenerationBody, Json
from tilecast.serving.http.images import opened
from tilecast.serving.http.messages import Message
from tilecast.serving.http.models import Model, Models
from tilecast.serving.http.tools import OPEN, Reply, Tool, schema_of_a_call, spelled_out


class _JsonSchema(Part):
    definition: dict[str, Any] = Field({}, alias="schema")


class _Format(Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _ChatBody(GenerationBody):
    messages: Many[Message]
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    response_format: _Format = _Format(type="text")
    tools: Annotated[list[Tool], Field(max_length=128, fail_fast=True)] = []
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    modalities: Annotated[list[Literal["text"]], Field(fail_fast=True)] = ["text"]
    # These have no effect on an answer.
    metadata: Any = None
    prediction: Any = None
    prompt_cache_key: Any = None
    prompt_cache_options: Any = None
    prompt_cache_retention: Any = None
    safety_identifier: Any = None
    service_tier: Any = None
    store: Any = None


async def chat(models: Models, data: bytes) -> Json | Events:
    body = _ChatBody.parsed(data)
    return await _Chat(models.chosen(body.model, "generation"), body).answer()


class _Chat(Generation):
    id_prefix, kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, model: Model, body: _ChatBody) -> None:
        super().__init__(model, body)
        self._body, self._tools = body, _callable_tools(body)
        self._must_call = body.tool_choice not in ("none", "auto")
        self._templates = "".join(model.pipeline.tokenizer.settings.chat_templates.values())
        self._replies: dict[int, Reply] = {}
        if body.top_logprobs and not body.logprobs:
            raise Refusal(400, "top_logprobs needs logprobs to be true", param="top_logprobs")

    def _jobs(self) -> list[Job]:
        body, pipeline = self._body, self._model.pipeline
        if urls := [url for message in body.messages for url in message.images]:
            pipeline.require_sight()
        require_few_characters([text := self._prompt()], pipeline.context_length)
        prompt = pipeline.tokenized_chat(text, opened(urls))
        require_few_tokens(len(prompt.tokens) * body.n)
        most = body.max_completion_tokens or body.max_tokens
        logprobs = body.top_logprobs if body.logprobs else None
        if (schema := self._schema()) is None:
            return self._jobs_for(prompt, most, logprobs)
        return self._jobs_for(prompt, most, logprobs, self._model.grammars.constraints(schema))

    def _prompt(self) -> str:
        """A call that must be made is begun for the model."""
        settings = self._model.pipeline.tokenizer.settings
        messages = [message.for_template() for message in self._body.messages]
        tools = [tool.model_dump(exclude_none=True) for tool in self._tools]
        if knows_tools := re.search(r"\btools\b", self._templates):
            prompt = render_chat(settings, messages, tools=tools or None)
        else:
            prompt = render_chat(settings, spelled_out(messages, tools))
        has_tags = not knows_tools or OPEN in self._templates
        return f"{prompt}{OPEN}\n" if self._must_call and has_tags else prompt

    def _schema(self) -> Json | None:
        wanted, schemas = self._body.response_format, []
        if wanted.type == "json_schema" and wanted.json_schema is None:
            raise Refusal(400, "response_format needs its json_schema", param="response_format")
        if wanted.type != "text" and not self._must_call:
            own = wanted.json_schema if wanted.type == "json_schema" else None
            schemas.append(own.definition if own else {"type": "object"})
        if self._tools and (self._must_call or schemas):
            key = "parameters" if '"parameters": ' in self._templates else "arguments"  # Llama's
            rooted = [schema | {"$id": "urn:reply"} for schema in schemas]
            return {"anyOf": [*rooted, schema_of_a_call(self._tools, key)]}
        return schemas[0] if schemas else None

    def _choice(self, index: int, completion: Completion) -> Json:
        whole = Delta(index, completion.text, completion.logprobs or (), completion)
        text, calls = self._read(whole)
        message: Json = {"role": "assistant", "content": text, "refusal": None}
        if calls:
            message |= {"content": text if text.strip() else None, "tool_calls": calls}
        reason = _finish_reason(completion, calls)
        return _choice(index, reason, self._logprobs(whole), message=message)

    def _chunk_choices(self, delta: Delta) -> list[Json]:
        index, choices = delta.choice, []
        if index not in self._replies:
            choices.append(_choice(index, delta={"role": "assistant", "content": ""}))
        text, calls = self._read(delta)
        if text or delta.logprobs:
            choices.append(_choice(index, None, self._logprobs(delta), delta={"content": text}))
        for number, call in enumerate(calls):
            choices.append(_choice(index, delta={"tool_calls": [{"index": number} | call]}))
        if delta.completion:
            choices.append(_choice(index, _finish_reason(delta.completion, calls), delta={}))
        return choices

    def _read(self, delta: Delta) -> tuple[str, list[Json]]:
        if delta.choice not in self._replies:
            self._replies[delta.choice] = Reply({tool.function.name for tool in self._tools})
        reply = self._replies[delta.choice]
        text = reply.add(delta.text)
        rest, calls = reply.finish() if delta.completion else ("", [])
        return text + rest, calls if self._body.parallel_tool_calls else calls[:1]

    def _logprobs(self, delta: Delta) -> Json | None:
        return self._model.spellings.for_chat(delta.logprobs) if self._body.logprobs else None


def _callable_tools(body: _ChatBody) -> list[Tool]:
    tools, choice = body.tools, body.tool_choice
    if isinstance(choice, Tool):
        tools = [tool for tool in tools if tool.function.name == choice.function.name]
    if not tools and choice not in ("none", "auto"):
        raise Refusal(400, "tool_choice asks for a tool that is not in tools", param="tool_choice")
    return [] if choice == "none" else tools


def _finish_reason(completion: Completion, calls: list[Json]) -> str:
    reason = completion.finish_reason
    return "tool_calls" if calls and reason == "stop" else reason


def _choice(
    index: int, reason: str | None = None, logprobs: Json | None = None, **content: Json
) -> Json:
    return {"index": index, **content, "logprobs": logprobs, "finish_reason": reason}
