"""Models built from configs, with random weights, and inputs for them."""

import torch
import transformers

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


def tokens(batch, length):
    """Ids with a mask that hides the end of the first row."""
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(2, VOCABULARY, (batch, length)), "attention_mask": mask}
