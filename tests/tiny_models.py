"""Models built from configs, with random weights, and inputs for them."""

import pytest
import torch
import transformers
from torch.utils import _pytree as pytree

VOCABULARY, POSITIONS = 99, 160


def bert_config(**changes):
    sizes = {
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 100,
    }
    return transformers.BertConfig(
        **sizes
        | {"vocab_size": VOCABULARY, "max_position_embeddings": POSITIONS, "initializer_range": 0.2}
        | changes
    )


def bert(**changes):
    return transformers.BertForQuestionAnswering(bert_config(**changes)).eval()


def word_tokenizer():
    """Its words are w0, w1 and so on."""
    special = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]
    words = [*special, *(f"w{it}" for it in range(VOCABULARY - len(special)))]
    return transformers.BertTokenizer({word: at for at, word in enumerate(words)})


def tokens(batch, length):
    """Ids with a mask that hides the end of the first row."""
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(2, VOCABULARY, (batch, length)), "attention_mask": mask}


def from_config(kind, auto_class="AutoModel", attention=None, **changes):
    """A model of any type, with each size that its config has a name for made small."""
    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    sizes = {name: size for names, size in _SMALL.items() for name in names.split()}
    settings = {name: size for name, size in sizes.items() if defaults.get(name) is not None}
    config = transformers.AutoConfig.for_model(kind, **settings | changes)
    return (
        getattr(transformers, auto_class).from_config(config, attn_implementation=attention).eval()
    )


def saved(folder, *description, **changes):
    """`from_config`, with the model and a tokenizer also written to the folder."""
    model = from_config(*description, **changes)
    model.save_pretrained(folder)
    word_tokenizer().save_pretrained(folder)
    return model


def saved_whisper(folder):
    """Its window is two seconds, and its tokens from 99 on are timestamps."""
    torch.manual_seed(0)
    sizes = {"max_source_positions": 100, "max_target_positions": 24, "vocab_size": 200}
    ids = {"eos_token_id": 90, "pad_token_id": 90, "decoder_start_token_id": 91}
    source = from_config("whisper", "AutoModelForSpeechSeq2Seq", **sizes, **ids)
    source.generation_config = transformers.GenerationConfig(
        **ids,
        is_multilingual=True,
        lang_to_id={"<|en|>": 92, "<|de|>": 93, "<|fr|>": 94},
        task_to_id={"translate": 95, "transcribe": 96},
        no_timestamps_token_id=98,
        max_initial_timestamp_index=10,
        suppress_tokens=[*range(91, 98)],
        begin_suppress_tokens=[90],
        max_length=24,
        forced_decoder_ids=[[1, None], [2, 96]],
    )
    extractor = transformers.WhisperFeatureExtractor(chunk_length=2)
    for part in (source, extractor, word_tokenizer()):
        part.save_pretrained(folder)
    return source, extractor


def assert_same_answers(actual, expected):
    """Of pipelines: nested labels and scores."""
    assert pytree.tree_leaves(actual) == pytest.approx(pytree.tree_leaves(expected), abs=1e-4)


_SMALL = {
    "hidden_size dim d_model n_embd pooler_hidden_size": 32,
    "embedding_size intra_bottleneck_size true_hidden_size": 16,
    "intermediate_size hidden_dim d_ff encoder_ffn_dim decoder_ffn_dim": 40,
    "num_hidden_layers n_layers n_layer num_layers num_decoder_layers": 1,
    "encoder_layers decoder_layers": 1,
    "num_attention_heads n_heads n_head num_heads": 4,
    "encoder_attention_heads decoder_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim d_kv": 8,
    "rotary_dim": 4,
    "vocab_size decoder_vocab_size": VOCABULARY,
    "max_position_embeddings n_positions": POSITIONS,
    "pad_token_id decoder_start_token_id": 1,
    "bos_token_id eos_token_id": 2,
    "initializer_range init_std": 0.2,
    "image_size": 32,
    "patch_size": 8,
}
