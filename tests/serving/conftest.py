"""Each model is exported once. Opening its folder again is a warm start."""

from types import SimpleNamespace

import pytest
import torch
from serving_support import byte_tokenizer, chat_model, serving
from tiny_models import saved

import tilecast as tc
from tilecast import Engine


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("llama"), chat_model()
    source.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return SimpleNamespace(folder=folder, source=source, pipeline=tc.pipeline(folder))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    torch.manual_seed(0)
    source = saved(folder := tmp_path_factory.mktemp("bert"), "bert")
    return SimpleNamespace(folder=folder, source=source, pipeline=tc.pipeline(folder))


@pytest.fixture(scope="module")
def site(llama):
    with Engine(llama.pipeline) as engine, serving({"tiny/llama": engine}) as site:
        site.engine = engine
        yield site
