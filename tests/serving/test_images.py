"""Images in chats, through the official client and against transformers."""

import base64
import io
import select
import socket
from functools import partial

import openai
import pytest
from PIL import Image
from serving_support import chat_of, serving
from tiny_vision_models import picture, saved_with_images

import tilecast as tc
from tilecast.serving.http.tools import spelled_out

CAT = picture(30, 50)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llava")
    source, processor = saved_with_images(folder, "llava")
    with tc.Engine(tc.pipeline(folder)) as engine, serving({"seeing": engine}) as site:
        yield source, processor, partial(site.client.chat.completions.create, model="seeing")


def part_with(url):
    return {"type": "image_url", "image_url": {"url": url}}


def encoded(image, kind="png"):
    image.save(file := io.BytesIO(), kind)
    return part_with(f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}")


def test_an_image_gives_the_text_of_transformers(seeing):
    source, processor, chat = seeing
    text = {"type": "text", "text": "w1 w2"}
    inputs = processor.apply_chat_template(
        chat_of([{"type": "image", "image": CAT}, text]),
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    length = inputs["input_ids"].shape[1]
    tokens = source.generate(**inputs, max_new_tokens=8)[0, length:]
    answer = chat(messages=chat_of([encoded(CAT), text]), max_tokens=8, n=2)
    expected = processor.decode(tokens, skip_special_tokens=True)
    assert [choice.message.content for choice in answer.choices] == [expected] * 2
    assert answer.usage.prompt_tokens == length


def test_an_image_is_never_fetched(seeing, tmp_path):
    CAT.save(path := tmp_path / "cat.png")
    with socket.create_server(("127.0.0.1", 0)) as own:
        for url in f"http://127.0.0.1:{own.getsockname()[1]}/cat.png", path.as_uri(), str(path):
            with pytest.raises(openai.BadRequestError, match="fetches no URL"):
                seeing[2](messages=chat_of([part_with(url)]))
        assert select.select([own], [], [], 0)[0] == []


def test_a_bad_image_is_named(seeing):
    cut = encoded(CAT)["image_url"]["url"][:402]
    for parts, problem in [
        ([part_with("data:image/png;base64,???")], "image 1 is not PNG"),
        ([encoded(CAT), encoded(CAT, "tiff")], "image 2 is not PNG"),
        ([part_with(cut)], "cannot read the image"),
        ([encoded(Image.new("1", (3000, 3000)))] * 9, "over 80,000,000 pixels"),
        ([encoded(Image.new("1", (1, 70_000)))], "over 65,535 pixels on a side"),
        ([{"type": "image_url"}], "has an image_url"),
        ([{"type": "text", "text": "<image>"}], "places for 1 images, and 0 were given"),
    ]:
        with pytest.raises(openai.BadRequestError, match=problem):
            seeing[2](messages=chat_of(parts))
    assert seeing[2](messages=chat_of([encoded(CAT, "jpeg")]), max_tokens=1).choices


def test_tools_are_spelled_out_before_an_image():
    (turn,) = spelled_out(chat_of([{"type": "image"}]), [{"function": {"name": "f"}}])
    assert [part["type"] for part in turn["content"]] == ["text", "image"]
