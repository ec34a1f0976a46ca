"""Renders a conversation with the checkpoint's Jinja template, in Jinja's sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, NoReturn, TypeAlias

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tilecast.errors import InputError, ModelError, first_line
from tilecast.pipelines.tokenizer import TokenizerSettings

Messages: TypeAlias = Sequence[Mapping[str, Any]]


def render_chat(tokenizer: TokenizerSettings, messages: Messages, /, **variables: Any) -> str:
    """The prompt for the assistant's next turn. `variables` are such as `tools`."""
    templates = tokenizer.chat_templates
    source = (variables.get("tools") and templates.get("tool_use")) or templates.get("default")
    if source is None:
        raise ModelError("the model has no chat template", fix="give it a plain prompt")
    if not messages or not all(isinstance(it, Mapping) and "role" in it for it in messages):
        fix = "give a list like [{'role': 'user', 'content': 'Hello'}]"
        raise InputError("these are not the messages of a chat", fix=fix)
    messages = [*map(_in_parts, messages)] if tokenizer.has_processor else messages
    defaults = {"tools": None, "documents": None, "add_generation_prompt": True}
    try:
        given = tokenizer.special_tokens | defaults | variables | {"messages": messages}
        return _template(source).render(given)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(f"the chat template is not valid Jinja: {error.message}") from None
    except Exception as error:  # it is a program, and may raise anything
        raise InputError(f"the chat template refuses the messages: {first_line(error)}") from None


def _in_parts(message: Mapping[str, Any]) -> Mapping[str, Any]:
    is_text = isinstance(text := message.get("content"), str)
    return {**message, "content": [{"type": "text", "text": text}]} if is_text else message


class _Generation(Extension):
    """The tag marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@lru_cache(16)
def _template(source: str) -> jinja2.Template:
    return _environment().from_string(source)


@cache
def _environment() -> jinja2.Environment:
    """With the settings and the functions that templates for transformers count on."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def to_json(value: Any, ensure_ascii: bool = False, **style: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **style)  # Jinja's own escapes HTML

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = lambda style: datetime.now().strftime(style)
    return environment
