import pytest
import transformers
from tiny_models import VOCABULARY, bert


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A tiny question-answering model whose words are w0, w1 and so on."""
    folder = tmp_path_factory.mktemp("model")
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *(f"w{it}" for it in range(VOCABULARY - 5)),
    ]
    transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(folder)
    bert(num_hidden_layers=1).save_pretrained(folder)
    return str(folder)
