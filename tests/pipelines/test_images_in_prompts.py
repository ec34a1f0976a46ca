"""Images in a pipeline's prompts, against transformers' processor and `generate`."""

import numpy as np
import pytest
import torch
import transformers
from tiny_vision_models import picture, saved_with_images

import tilecast as tc
from tilecast.hub.export.image_processors import tile_settings

CAT, DOG = picture(30, 50, seed=1), picture(41, 17, seed=2)
GREEDY = {"max_new_tokens": 5, "min_new_tokens": 5}


@pytest.fixture(
    scope="module",
    params=[
        "llava",
        pytest.param("gemma3", marks=pytest.mark.slow),
        pytest.param("idefics3", marks=pytest.mark.slow),
    ],
)
def seeing(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return *saved_with_images(folder, request.param), tc.pipeline(folder)


def user(*parts):
    typed = (
        {"type": "text", "text": it} if isinstance(it, str) else {"type": "image", "image": it}
        for it in parts
    )
    return {"role": "user", "content": [*typed]}


def assert_alike(seeing, inputs, completion):
    result = seeing[0].generate(
        **inputs, **GREEDY, output_logits=True, return_dict_in_generate=True
    )
    tokens = result.sequences[0, inputs["input_ids"].shape[1] :].tolist()
    logs = torch.cat(result.logits).log_softmax(1)[range(len(tokens)), tokens]
    assert completion.tokens == tokens
    np.testing.assert_allclose([it.logprob for it in completion.logprobs], logs, atol=1e-4)


def chat(seeing, messages):
    _, processor, pipe = seeing
    inputs = processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    assert_alike(seeing, inputs, completion := pipe.generate(messages, **GREEDY, logprobs=0))
    return completion


def test_a_chat_reads_only_the_images_that_are_new(seeing):
    first = [user("w1", CAT, "w2 w3")]
    assert (read := chat(seeing, first)).cached_tokens == 0
    assert chat(seeing, [*first, user(DOG, "w4")]).cached_tokens >= read.prompt_tokens - 1
    assert chat(seeing, [user("w1", picture(30, 50, seed=3), "w2 w3")]).cached_tokens < 8
    chat(seeing, [user("w5 w6")])


def test_a_text_with_marks_for_its_images(seeing):
    source, processor, pipe = seeing
    text = f"{'w7 ' * 600}{processor.image_token}{processor.image_token}"
    inputs = processor(text=[text], images=[[CAT, DOG]], return_tensors="pt")
    for _ in range(2):  # the second time, all but its end is cached
        assert_alike(seeing, inputs, pipe.generate(text, images=[CAT, DOG], **GREEDY, logprobs=0))
    beams = source.generate(**inputs, **GREEDY, num_beams=3)[0, -5:].tolist()
    assert pipe.generate(text, images=[CAT, DOG], **GREEDY, num_beams=3).tokens == beams


def test_bad_images_leave_the_pipeline_working(seeing):
    pipe, mark = seeing[2], seeing[1].image_token
    for text, images in (mark, []), (mark * 2, CAT), ("w1", [CAT]):
        with pytest.raises(tc.InputError, match=r"places for \d images, and \d were given"):
            pipe(text, images=images)
    with pytest.raises(tc.FileError, match="cannot read the image"):
        pipe(mark, images=b"no image")
    with pytest.raises(tc.InputError, match="fetches no image"):
        pipe([{"role": "user", "content": [{"type": "image", "url": "cat.png"}]}])
    with pytest.raises(tc.InputError, match="over 64 images"):
        pipe(mark * 65, images=[CAT] * 65)
    chat(seeing, [user(CAT)])


def test_a_saved_pipeline_takes_images(seeing, tmp_path):
    seeing[2].save(tmp_path / "m.tcast")
    chat((*seeing[:2], tc.pipeline(tmp_path / "m.tcast")), [user(DOG, "w9")])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Idefics3", {"size": {"longest_edge": 100}, "max_image_size": {"longest_edge": 32}}),
        ("Idefics3", {"size": {"longest_edge": 30}, "max_image_size": {"longest_edge": 32}}),
        ("SmolVLM", {"do_image_splitting": False, "size": {"longest_edge": 64}}),
        ("Llava", {"do_pad": True, "size": {"shortest_edge": 20}, "crop_size": 20}),
    ],
)
def test_tiles_are_those_of_transformers_at_any_size(kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    tile, tiling = tile_settings(processor)
    for height, width in np.random.default_rng(0).integers(4, 90, (20, 2)):
        parts, grid = tiling.cut(image := picture(height, width), tile.resample)
        assert grid in tiling.grids()
        expected = np.asarray(processor(image)["pixel_values"])
        actual = np.stack([*map(tile.pixels_of, parts)])
        np.testing.assert_allclose(actual, expected.reshape(-1, *expected.shape[-3:]), atol=1e-5)
