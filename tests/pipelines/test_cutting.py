"""Cutting long texts, against the `tokenizers` library left to itself."""

from itertools import product

import pytest
import tokenizers
from tiny_models import word_tokenizer
from tokenizers import processors

from tilecast.pipelines.tokenizer import Tokenizer, TokenizerSettings

MARKS = ("[SEP]", 3), ("[CLS]", 2)
LENGTHS = 0, 1, 4, 7, 11, 12, 13, 14, 40, 41


def words(count, first=0):
    return " ".join(f"w{(first + at) % 90}" for at in range(count))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", ["template", "BertProcessing", "RobertaProcessing", "none"])
def test_a_cut_is_the_librarys_own(kind, side):
    theirs = tokenizers.Tokenizer.from_str(word_tokenizer().backend_tokenizer.to_str())
    if kind != "template":
        theirs.post_processor = None if kind == "none" else getattr(processors, kind)(*MARKS)
    ours = Tokenizer(TokenizerSettings(theirs.to_str(), truncation_side=side))
    for most, first, second in product((12, 13), LENGTHS, (None, *LENGTHS)):
        texts = words(first), None if second is None else words(second, 45)
        theirs.enable_truncation(most, direction=side)
        actual, expected = ours.encode(*texts, cut_to=most), theirs.encode(*texts)
        for field in ("ids", "type_ids", "special_tokens_mask", "offsets")[: 3 + (second is None)]:
            assert getattr(actual, field) == getattr(expected, field), (most, first, second)


def test_what_is_cut_off_is_neither_kept_nor_paired():
    ours = Tokenizer(TokenizerSettings(word_tokenizer().backend_tokenizer.to_str()))
    assert sum(map(len, ours.encode(words(1000), cut_to=16).overflowing)) <= 1
    parts = ours._shortened(words(1000), words(1000), 16)
    assert [sum(map(len, (part, *part.overflowing))) for part in parts] == [17, 17]
