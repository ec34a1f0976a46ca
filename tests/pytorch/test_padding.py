"""skip_padding=True: real positions are unchanged and hidden ones zero, or it is refused."""

import pytest
import torch
import transformers
from support import assert_same_results
from tiny_models import VOCABULARY, bert, bert_config, tokens
from torch import nn

import tilecast as tc
from tilecast.backends.cpu import jit

SMALL = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 1}


def awkward_batch(length=70):
    """Padded on the right, on the left, with holes, wholly, and not at all."""
    inputs, at = tokens(5, length), torch.arange(length)
    rows = [at < 9, at > length // 2, at % 3 != 1, at < 0, at >= 0]
    return inputs | {"attention_mask": torch.stack(rows).long()}


def zeroed(tensor, mask):
    return torch.where(mask.bool().view(*mask.shape, *[1] * (tensor.ndim - 2)), tensor, 0)


class Pooled(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.embed, self.mix, self.pool = nn.Embedding(VOCABULARY, 8), nn.Linear(8, 8), pool

    def forward(self, ids, keep):
        return self.pool(self.mix(self.embed(ids)), keep[..., None])


@pytest.mark.parametrize(
    "make",
    [
        bert,
        lambda: bert(attn_implementation="eager"),
        lambda: transformers.GPT2LMHeadModel(
            transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, **SMALL)
        ),
        lambda: transformers.LlamaModel(
            transformers.LlamaConfig(
                hidden_size=32,
                intermediate_size=40,
                num_hidden_layers=1,
                num_attention_heads=4,
                num_key_value_heads=2,
                **SMALL,
            )
        ),
        lambda: transformers.T5EncoderModel(
            transformers.T5Config(d_model=32, d_kv=8, d_ff=40, num_layers=1, num_heads=4, **SMALL)
        ),
    ],
    ids=["bert", "bert-eager", "gpt2", "llama", "t5"],
)
def test_any_mask_with_no_recompile(make, monkeypatch):
    model = make().eval()
    program = tc.compile(model, tokens(1, 9), skip_padding=True)
    monkeypatch.setattr(jit, "emit_object", lambda code: pytest.fail("LLVM ran again"))
    nothing = tokens(2, 5) | {"attention_mask": torch.zeros(2, 5, dtype=torch.long)}
    for inputs in (awkward_batch(), tokens(1, 9), tokens(3, 1), nothing):
        assert_same_results(
            program(**inputs)[0], zeroed(model(**inputs)[0], inputs["attention_mask"])
        )
    assert all("tokens" in step for step in program.explain().splitlines() if "matmul" in step)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_pooler_reads_the_first_position_even_if_it_is_hidden(attention):
    model = transformers.BertModel(bert_config(attn_implementation=attention)).eval()
    inputs = awkward_batch()
    actual, expected = tc.compile(model, inputs, skip_padding=True)(**inputs), model(**inputs)
    assert_same_results(actual.pooler_output, expected.pooler_output)
    assert_same_results(actual[0], zeroed(expected[0], inputs["attention_mask"]))


def test_a_decoder_attends_to_a_packed_encoder():
    config = transformers.T5Config(d_model=32, d_kv=8, d_ff=40, num_layers=1, num_heads=4, **SMALL)
    model, inputs = transformers.T5Model(config).eval(), tokens(2, 20)
    inputs["decoder_input_ids"] = tokens(2, 6)["input_ids"]
    assert_same_results(
        tc.compile(model, inputs, skip_padding=True)(**inputs)[0], model(**inputs)[0]
    )


@pytest.mark.parametrize(
    "pool",
    [
        lambda x, keep: (x * keep).sum(1) / keep.sum(1).clamp(min=1),
        lambda x, keep: x.masked_fill(keep == 0, -9).amax(1),
        lambda x, keep: x[:, -1],
        lambda x, keep: (
            (x / keep.sum(1, keepdim=True).clamp(min=1)).permute(2, 1, 0).flatten(1).exp()
            * keep.T.flatten()
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The use of `x.T`")
def test_pooling_that_uses_the_mask(pool):
    model, inputs = Pooled(pool), tuple(awkward_batch(12).values())
    program = tc.compile(model, inputs, skip_padding=True, mask="keep")
    assert_same_results(program(*inputs), model(*inputs))


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_mask_of_booleans_hides_keys_with_no_cast(is_causal):
    def attend(x, keep):
        at, heads = torch.arange(x.shape[1]), x[:, None]
        seen = keep.mT[:, None] & (at <= at[:, None]) if is_causal else keep.mT[:, None]
        return nn.functional.scaled_dot_product_attention(heads, heads, heads, seen)[:, 0]

    model, (ids, keep) = Pooled(attend), awkward_batch(12).values()
    inputs = ids, keep.bool()
    program = tc.compile(model, inputs, skip_padding=True, mask="keep")
    assert_same_results(program(*inputs), zeroed(model(*inputs), keep))


@pytest.mark.parametrize(
    ("pool", "op"),
    [
        (lambda x, keep: x.mean(1), "reduce_sum"),
        (lambda x, keep: x.sum(0), "reduce_sum"),
        (lambda x, keep: x.cumsum(1), "running_sum"),
        (lambda x, keep: x[:, 1:], "slice"),
        (lambda x, keep: x.softmax(1), "softmax"),
        (lambda x, keep: (x @ x.mT).softmax(-1) @ x, "attention"),
        (lambda x, keep: (x @ x.mT).masked_fill(keep == 0, -3e38).softmax(-1) @ x, "attention"),
    ],
)
def test_mixing_masked_positions_in_is_refused(pool, op):
    with pytest.raises(tc.UnsupportedError, match=f"cannot skip padding, because {op} "):
        tc.compile(Pooled(pool), tuple(tokens(4, 4).values()), skip_padding=True, mask="keep")


def test_the_mask_must_be_an_input():
    with pytest.raises(tc.OptionError, match=r"needs the input 'attention_mask'.*ids, keep"):
        tc.compile(Pooled(lambda x, keep: x), tuple(tokens(2, 4).values()), skip_padding=True)


def test_a_mask_that_the_model_ignores_must_still_match_the_tokens():
    model, (ids, keep) = Pooled(lambda x, keep: x), tokens(2, 6).values()
    program = tc.compile(model, (ids, keep), skip_padding=True, mask="keep")
    assert_same_results(program(ids, keep), zeroed(model(ids, keep), keep))
    with pytest.raises(tc.InputError, match="needs 'keep' to match its tokens"):
        program(ids, keep[:, :3])
