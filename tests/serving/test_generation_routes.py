"""Completions and chats, through the official client and against transformers."""

import json
import re
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import openai
import pydantic
import pytest
import tokenizers
import torch
import transformers
from serving_support import CONTEXT, END, byte_tokenizer, chat_of, expected_text, serving

import tilecast as tc
from tilecast.pipelines.tokenizer import Tokenizer, TokenizerSettings
from tilecast.serving.http.logprobs import Spellings
from tilecast.serving.http.tools import Reply, spelled_out

MODEL = "tiny/llama"

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on /v1/completions


@pytest.fixture
def chat(site):
    return partial(site.client.chat.completions.create, model=MODEL, messages=chat_of("Hello"))


@pytest.fixture
def complete(site):
    return partial(site.client.completions.create, model=MODEL)


def test_the_models_are_listed(site):
    assert [model.id for model in site.client.models.list()] == [MODEL]
    assert site.client.models.retrieve(MODEL).max_model_len == CONTEXT
    with pytest.raises(openai.NotFoundError, match="use 'tiny/llama'"):
        site.client.models.retrieve("other")


def test_eight_chats_at_once_give_the_text_of_transformers(llama, chat):
    def text(at):
        answer = chat(messages=chats[at], max_tokens=24, temperature=0, stream=at % 2 == 1)
        if at % 2:
            return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
        return answer.choices[0].message.content

    chats = [chat_of(f"Question {at}? " * (1 + 5 * at)) for at in range(8)]
    with ThreadPoolExecutor(8) as threads:
        texts = [*threads.map(text, range(8))]
    assert texts == [expected_text(llama.source, messages, 24) for messages in chats]


def test_usage_counts_what_a_second_turn_did_not_read(chat):
    first = chat(messages=chat_of("x" * 200), max_tokens=3, n=2)
    assert (first.usage.prompt_tokens, first.usage.completion_tokens) == (207, 6)
    assert first.choices[0].finish_reason == "length"
    messages = [*chat_of("x" * 200), first.choices[0].message, *chat_of("And?")]
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = chat(messages=messages, max_completion_tokens=2, **options)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert (last.choices, last.usage.completion_tokens) == ([], 2)
    assert last.usage.prompt_tokens_details.cached_tokens >= 207


def test_parts_and_developers_are_text_and_systems(llama, chat):
    parts = [{"type": "text", "text": text} for text in ("Be", "brief")]
    answer = chat(messages=[{"role": "developer", "content": parts}], max_tokens=9)
    plain = [{"role": "system", "content": "Be\nbrief"}]
    assert answer.choices[0].message.content == expected_text(llama.source, plain, 9)


def test_a_seed_gives_the_same_choices_streamed_or_not(chat):
    settings = {"n": 3, "seed": -1, "temperature": 1, "max_tokens": 20}
    whole, streamed = [choice.message.content for choice in chat(**settings).choices], [""] * 3
    for chunk in chat(stream=True, **settings):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == whole and len({*whole}) == 3


def test_prompts_of_each_kind_and_a_stop(llama, complete):
    texts = [expected_text(llama.source, prompt, 16) for prompt in ("ab", "cde")]
    ids = byte_tokenizer()(["ab", "cde"]).input_ids
    for prompt in (["ab", "cde"], ids):
        assert [one.text for one in complete(prompt=prompt, n=2).choices] == sorted(
            texts * 2, key=texts.index
        )
    assert complete(prompt=ids[0], best_of=1, seed=None).choices[0].text == texts[0]
    stop = next(letter for letter in texts[0][2:] if letter.isascii())
    (choice,) = complete(prompt="ab", stop=stop).choices
    assert (choice.text, choice.finish_reason) == (texts[0].partition(stop)[0], "stop")
    with complete(prompt="ab", stream=True) as stream:  # the client's type has no null reason
        lines = [line.removeprefix("data: ") for line in stream.response.iter_lines() if line]
    assert lines.pop() == "[DONE]"
    assert "".join(json.loads(line)["choices"][0]["text"] for line in lines) == texts[0]


def test_log_probabilities_are_those_of_transformers(llama, chat, complete):
    prompt = "<s>u:Hello</s><s>a:"
    ids = byte_tokenizer()(prompt, return_tensors="pt").input_ids
    tokens = llama.source.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12)
    logs = llama.source(tokens).logits[0, -13:-1].log_softmax(1).topk(3).values.detach()

    settings = {"max_tokens": 12, "logprobs": True, "top_logprobs": 3}
    (choice,) = chat(**settings).choices
    entries = choice.logprobs.content
    tops = torch.tensor([[top.logprob for top in entry.top_logprobs] for entry in entries])
    torch.testing.assert_close(tops, logs, atol=1e-4, rtol=0)
    spelled = bytes(byte for entry in entries for byte in entry.bytes)
    assert not spelled.isascii() and spelled.decode(errors="replace") == choice.message.content
    parts = (chunk.choices[0].logprobs for chunk in chat(stream=True, **settings))
    assert [entry for part in parts if part for entry in part.content] == entries

    old = complete(prompt=prompt, max_tokens=12, logprobs=3).choices[0].logprobs
    assert old.token_logprobs == [entry.logprob for entry in entries]
    assert old.tokens == [entry.token for entry in entries] and old.text_offset[0] == len(prompt)
    assert [len(top) for top in old.top_logprobs] == [3] * 12


@pytest.mark.parametrize("prompt", ["a", "ab", "é, and more than one chunk. " * 6], ids=len)
def test_an_echo_scores_the_prompt(site, llama, complete, prompt):
    """The client's types lack the null that OpenAI gives for the first token."""
    plain = complete(prompt=prompt, max_tokens=2, logprobs=1).choices[0]  # now it is in the cache
    ids = byte_tokenizer()(prompt, return_tensors="pt").input_ids
    logs = llama.source(ids).logits[0, :-1].log_softmax(1).gather(1, ids[0, 1:, None])[:, 0]

    body = {"prompt": [prompt, prompt], "echo": True, "logprobs": 1}
    for choice in site.ask("/v1/completions", body | {"max_tokens": 2})[1]["choices"]:
        first, *scores = choice["logprobs"]["token_logprobs"]
        assert (first, choice["text"]) == (None, prompt + plain.text)
        assert scores == pytest.approx([*logs.tolist(), *plain.logprobs.token_logprobs], abs=1e-4)
        assert choice["logprobs"]["text_offset"][-2:] == plain.logprobs.text_offset
    answer = site.ask("/v1/completions", body | {"prompt": ids.tolist(), "max_tokens": 0})[1]
    (choice,) = answer["choices"]
    assert (choice["text"], choice["logprobs"]["token_logprobs"][1:]) == (prompt, scores[:-2])
    assert (choice["finish_reason"], answer["usage"]["completion_tokens"]) == ("length", 0)
    body = {"prompt": prompt, "max_tokens": 2, "echo": True, "stream": True}
    chunks = map(json.loads, re.findall(r"data: ({.*)", site.ask("/v1/completions", body)[1]))
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == prompt + plain.text


def test_sentencepiece_tokens_keep_their_spaces_and_bytes():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"▁é": 0, "b": 1, "<0xE6>": 2}, []))
    steps = tokenizers.decoders
    backend.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    spellings = Spellings(Tokenizer(TokenizerSettings(backend.to_str())))
    assert [*map(spellings.bytes_of, range(3))] == [" é".encode(), b"b", b"\xe6"]


def test_a_completion_keeps_the_space_after_its_prompt(llama, tmp_path):
    words = {f"▁w{at}": at for at in range(llama.source.config.vocab_size)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "▁w0"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()  # drops the space that opens a text
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="▁w2")
    for part in llama.source, tokenizer:
        part.save_pretrained(tmp_path)
    ids = tokenizer("w5 w6", return_tensors="pt").input_ids
    tokens = llama.source.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=3)
    with tc.Engine(tc.pipeline(tmp_path)) as engine, serving({"m": engine}) as site:
        complete = partial(site.client.completions.create, model="m", prompt="w5 w6", max_tokens=3)
        rest, whole = (complete(echo=echo).choices[0].text for echo in (False, True))
    assert "w5 w6" + rest == whole == tokenizer.decode(tokens[0])


def test_a_bias_ends_the_text_and_the_context_does_too(chat, complete):
    (choice,) = chat(logit_bias={END: 100}).choices
    assert (choice.message.content, choice.finish_reason) == ("", "stop")
    answer = complete(prompt="x" * (CONTEXT - 1), max_tokens=50, logit_bias={END: -100})
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (2, "length")


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "東京"]
    is_far: bool


class Trip(pydantic.BaseModel):
    stops: list[Place] = pydantic.Field(min_length=1, max_length=2)
    days: int = pydantic.Field(ge=1, le=30)


def test_a_random_model_keeps_to_a_schema(site, chat):
    settings = {"model": MODEL, "messages": chat_of("Plan"), "n": 4, "temperature": 1, "seed": 0}
    answer = site.client.chat.completions.parse(response_format=Trip, **settings)
    assert len({choice.message.parsed.model_dump_json() for choice in answer.choices}) > 1
    bias = {byte_tokenizer().convert_tokens_to_ids("}"): 100}
    answer = chat(response_format={"type": "json_object"}, logit_bias=bias)
    assert json.loads(answer.choices[0].message.content) == {}


def test_a_tool_is_called_and_answered(site, chat):
    tools = [openai.pydantic_function_tool(kind) for kind in (Trip, Place)]
    settings = {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "Trip"}}}
    (choice,) = chat(**settings).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    trip = Trip.model_validate_json(call.function.arguments)

    stream = partial(site.client.chat.completions.stream, model=MODEL, messages=chat_of("Hello"))
    with stream(**settings) as events:
        (streamed,) = events.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.parsed_arguments == trip

    answer = chat(tools=tools, tool_choice="required", n=8, temperature=2, seed=0)
    assert {one.message.tool_calls[0].function.name for one in answer.choices} == {"Trip", "Place"}
    result = {"role": "tool", "tool_call_id": call.id, "content": "Booked"}
    answer = chat(messages=[*chat_of("Hello"), choice.message, result], tools=tools, max_tokens=5)
    assert answer.choices[0].message.tool_calls is None


def test_a_template_that_knows_tools_gets_them(llama, chat, monkeypatch):
    template = "{{ tools[0].function.name }} {{ messages[1].tool_calls[0].function.arguments.a }}"
    monkeypatch.setitem(llama.pipeline.tokenizer.settings.chat_templates, "default", template)
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 7}'}}
    messages = [*chat_of("Hello"), {"role": "assistant", "content": None, "tool_calls": [call]}]
    tools = [{"type": "function", "function": {"name": "f"}}]
    answer = chat(messages=messages, tools=tools, max_tokens=6)
    assert answer.choices[0].message.content == expected_text(llama.source, "f 7", 6)


def test_other_templates_get_tools_in_plain_turns():
    calls = [{"function": {"name": "f", "arguments": {}}}]
    messages = [*chat_of("Hi"), {"role": "assistant", "content": "", "tool_calls": calls}]
    messages += [{"role": "tool", "content": text} for text in ("one", "two")]
    first, call, results = spelled_out(messages, [{"function": {"name": "f"}}])
    assert '{"name": "f"}' in first["content"] and first["content"].endswith("Hi")
    assert call["content"] == '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    assert results["role"] == "user" and results["content"].count("<tool_response>") == 2


CALL = '{"name": "f", "arguments": {"a": 1}}'


@pytest.mark.parametrize(
    ("written", "text", "count"),
    [
        (f"So.<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>", "So.", 2),
        (f"<tool_call>[{CALL}, {CALL}]", "", 2),
        (f" [{CALL}]", "", 1),
        (CALL.replace("arguments", "parameters"), "", 1),
        (CALL.replace('"f"', '"g"'), None, 0),
        (f"Such as {CALL}", None, 0),
        (f"<tool_call>{CALL[:-1]}", None, 0),
        ("a <tool b <tool_", None, 0),
        ('[{"name": []}]', None, 0),
    ],
)
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_calls_are_found_however_the_reply_is_cut(written, text, count, size):
    reply = Reply({"f"})
    shown = "".join(reply.add(written[at : at + size]) for at in range(0, len(written), size))
    rest, calls = reply.finish()
    assert shown + rest == (written if text is None else text)
    assert [call["function"] for call in calls] == [{"name": "f", "arguments": '{"a": 1}'}] * count


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


def schema(definition):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": definition}}


def test_a_schema_is_never_fetched(chat):
    with socket.create_server(("127.0.0.1", 0)) as own:
        reference = {"$ref": f"http://127.0.0.1:{own.getsockname()[1]}/schema.json"}
        with pytest.raises(openai.BadRequestError, match="schema cannot be followed"):
            chat(response_format=schema(reference))
        assert select.select([own], [], [], 0)[0] == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"messages": []}, "messages: List should have at least 1 item"),
        ({"messages": chat_of([IMAGE])}, "the model takes no images"),
        ({"messages": chat_of([{"type": "input_audio"}])}, "content.0.type: only text and images"),
        ({"messages": chat_of("x" * CONTEXT)}, "2055 tokens, and the model takes 2048"),
        ({"messages": chat_of("x" * 3000), "n": 128}, "over 300,000 tokens"),
        ({"messages": chat_of("x" * 100_000)}, "over 100,000 characters"),
        ({"temperature": "1"}, "temperature: Input should be a valid number"),
        ({"top_p": 3}, "top_p is 3"),
        ({"n": 129}, "n: Input should be less"),
        ({"logit_bias": {"259": 1}}, "no token 259"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"reasoning_effort": "low"}, "reasoning_effort: this server does not support"),
        ({"tool_choice": "required"}, "not in tools"),
        ({"response_format": schema({"type": "nothing"})}, "schema cannot be followed"),
        ({"response_format": schema({"$ref": "#/$defs/lost"})}, "schema cannot be followed"),
        ({"response_format": schema({"uniqueItems": True})}, "uniqueItems"),
    ],
    ids=lambda value: value if isinstance(value, str) else None,
)
def test_a_bad_request_is_named(chat, changes, problem, stream):
    with pytest.raises(openai.BadRequestError, match=problem) as caught:
        chat(stream=stream, **changes)
    assert caught.value.type == "invalid_request_error"
