"""Which class of transformers loads a checkpoint."""

import pytest
from transformers import BertConfig

import tilecast as tc
from tilecast.hub.heads import Head, choose_class

ANSWERING = {"among": [Head.QUESTION_ANSWERING]}


@pytest.mark.parametrize(
    ("saved", "settings", "chosen"),
    [
        (None, {}, "AutoModel"),
        (["BertForMaskedLM"], {}, "BertForMaskedLM"),
        (["BertForMaskedLM"], {"named": "BertModel"}, "BertModel"),
        (["BertForMaskedLM"], ANSWERING, "AutoModel"),
        (["XLNetForQuestionAnsweringSimple"], ANSWERING, "AutoModelForQuestionAnswering"),
        (["OwnModel"], {"named": "AutoModel"}, "AutoModel"),
        (["OwnModel"], {"may_drop_head": True}, "AutoModel"),
    ],
)
def test_the_choice(saved, settings, chosen):
    assert choose_class(BertConfig(architectures=saved), **settings) == chosen


def test_an_unknown_head_is_not_dropped_unasked():
    with pytest.raises(tc.ModelError, match=r"saved from OwnModel.*head="):
        choose_class(BertConfig(architectures=["OwnModel"]))
