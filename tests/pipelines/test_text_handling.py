"""Chat templates, and text that is decoded token by token."""

import random

import pytest
import tokenizers
from tiny_models import word_tokenizer

import tilecast as tc
from tilecast.pipelines.chat import render_chat
from tilecast.pipelines.generation.detokenizer import Detokenizer
from tilecast.pipelines.tokenizer import Tokenizer, TokenizerSettings

MESSAGES = [{"role": "user", "content": "<b>é {{ 1 + 1 }}"}, {"role": "assistant", "content": "hi"}]


def rendered(template, **variables):
    settings = TokenizerSettings("", 0, {"sep_token": "[SEP]"}, {"default": template})
    return render_chat(settings, MESSAGES, **variables)


def test_a_template_renders_as_in_transformers():
    template = """{% for m in messages %}
      {% if loop.index > 5 %}{% break %}{% endif %}
      {% generation %}{{ m | tojson }}{% endgeneration %}{{ sep_token }}
    {% endfor %}{{ tools | tojson(indent=1) }}{{ add_generation_prompt }}{{ strftime_now("%Y") }}"""
    tools = [{"name": "f"}]
    assert rendered(template, tools=tools) == word_tokenizer().apply_chat_template(
        MESSAGES, tools, chat_template=template, tokenize=False, add_generation_prompt=True
    )


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "refuses.*Roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% if %}", "not valid Jinja"),
    ],
)
def test_a_template_that_fails_is_named(template, problem):
    with pytest.raises(tc.Error, match=problem):
        rendered(template)


@pytest.mark.parametrize("cleans_up", [False, True])
def test_pieces_add_up_to_the_whole_text_before_any_stop(cleans_up):
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {byte: at for at, byte in enumerate(sorted(bytewise.alphabet()))}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    backend.pre_tokenizer, backend.decoder = bytewise(False), tokenizers.decoders.ByteLevel()
    tokenizer = Tokenizer(TokenizerSettings(backend.to_str(), cleans_up_spaces=cleans_up))
    choose = random.Random(0).choices
    for _ in range(200):
        ids = tokenizer.encode("".join(choose(["a", "b", " ", ".", "n't", "é", "🙂"], k=20))).ids[
            :-1
        ]
        stop = "".join(choose("ab🙂", k=3))
        detokenizer = Detokenizer(tokenizer, [stop])
        pieces = [detokenizer.add(it) for it in ids if not detokenizer.has_stopped]
        assert "".join(pieces) + detokenizer.finish() == tokenizer.decode(ids).partition(stop)[0]
