import pytest
from tiny_models import bert, word_tokenizer


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A tiny question-answering model."""
    folder = tmp_path_factory.mktemp("model")
    word_tokenizer().save_pretrained(folder)
    bert(num_hidden_layers=1).save_pretrained(folder)
    return str(folder)
