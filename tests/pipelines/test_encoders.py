"""Embeddings, scores and labels, against sentence-transformers and transformers' pipelines."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_models import assert_same_answers, saved, word_tokenizer

import tilecast as tc
from tilecast.hub.export.image_processors import image_settings

TEXTS = ["w1 w2", "w3 東京 w4 w5 w6 w7", "w9 " * 300, "", "w8 w2"]


@pytest.mark.parametrize(
    ("pooling", "include_prompt"),
    [("cls", True), (("mean", "max", "weightedmean", "lasttoken", "mean_sqrt_len_tokens"), False)],
    ids=["first token", "the others"],
)
def test_vectors_are_those_of_sentence_transformers(tmp_path, pooling, include_prompt):
    saved(tmp_path / "bert", "bert")
    pool = modules.Pooling(32, pooling, include_prompt=include_prompt)
    parts = [modules.Transformer(str(tmp_path / "bert"), max_seq_length=20), pool]
    parts += [modules.Dense(pool.pooling_output_dimension, 7), modules.Normalize()]
    prompts = {"query": "w50 w51 ", "document": "w52 "}
    source = SentenceTransformer(modules=parts, prompts=prompts, default_prompt_name="document")
    source.save(str(tmp_path / "whole"))
    tc.pipeline(tmp_path / "whole").save(tmp_path / "m.tcast")
    pipe = tc.pipeline(tmp_path / "m.tcast")
    for name in (None, "query"):
        expected = source.encode(TEXTS, prompt_name=name)
        np.testing.assert_allclose(pipe(TEXTS, prompt_name=name), expected, atol=1e-5)
    np.testing.assert_array_equal(pipe(TEXTS[0]), pipe(TEXTS)[0])
    with pytest.raises(tc.InputError, match="303 tokens, and the model takes 20"):
        pipe(TEXTS, truncate=False)


@pytest.mark.slow
def test_a_model_that_feels_padding_is_never_padded(tmp_path):
    source = saved(tmp_path, "convbert", num_attention_heads=2, embedding_size=32)
    texts = [it for it in TEXTS if len(it) < 50]
    states = (source(**word_tokenizer()(it, return_tensors="pt"))[0] for it in texts)
    expected = torch.cat([it.mean(1) for it in states]).detach()
    np.testing.assert_allclose(tc.pipeline(tmp_path)(texts), expected, atol=1e-5)


def test_scores_are_those_of_a_cross_encoder(tmp_path):
    saved(tmp_path, "bert", "AutoModelForSequenceClassification", num_labels=1)
    pipe, source = tc.pipeline(tmp_path), CrossEncoder(str(tmp_path))
    pairs = [(query, text) for query in TEXTS[1:3] for text in TEXTS if text]
    np.testing.assert_allclose(pipe(pairs), source.predict(pairs), atol=1e-5)
    ranked = [it["corpus_id"] for it in source.rank("w1", TEXTS[:3])]
    assert [it["index"] for it in pipe.rank("w1", TEXTS[:3])] == ranked


@pytest.mark.parametrize(
    ("task", "auto_class", "settings"),
    [
        ("text-classification", "AutoModelForSequenceClassification", {"top_k": 3}),
        ("token-classification", "AutoModelForTokenClassification", {}),
    ],
)
def test_labels_are_those_of_transformers(tmp_path, task, auto_class, settings):
    source = saved(tmp_path, "bert", auto_class, id2label=dict(enumerate(["B", "O", "I"])))
    theirs = transformers.pipeline(task, model=source, tokenizer=word_tokenizer(), device="cpu")
    pipe = tc.pipeline(tmp_path)
    assert pipe.task == task
    assert_same_answers(pipe(TEXTS[:2], **settings), theirs(TEXTS[:2], **settings))
    with pytest.raises(tc.OptionError, match=r"task is 'labels'"):
        tc.pipeline(tmp_path, "labels")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViTImageProcessorPil", {}),
        ("ConvNextImageProcessorPil", {"size": {"shortest_edge": 50}, "crop_pct": 0.875}),
        ("ConvNextImageProcessorPil", {"size": {"shortest_edge": 384}}),
        ("CLIPImageProcessorPil", {}),
        ("DeiTImageProcessorPil", {}),
    ],
)
def test_pixels_are_those_of_the_image_processor(kind, settings):
    processor, random = getattr(transformers, kind)(**settings), np.random.default_rng(1)
    own = image_settings(processor)
    for size in random.integers(4, 500, (5, 2)):
        image = Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8))
        np.testing.assert_allclose(
            own.pixels_of(image), processor(image).pixel_values[0], atol=1e-5
        )


def test_an_image_processor_that_does_more_is_refused():
    with pytest.raises(tc.UnsupportedError, match="does not run without transformers"):
        image_settings(transformers.MobileViTImageProcessorPil())  # it swaps the channels
