"""Vendors' interfaces against what they stand in for.

    python benchmarks/compat.py [atb] [pybuda]

Run it on a quiet machine. `pybuda` downloads BERT-large, and needs 6 GB free.
"""

import sys

import torch
from timing import medians
from torch.nn import functional

import tilecast as tc
from tilecast import compat

BERT = "google-bert/bert-large-cased-whole-word-masking-finetuned-squad"
TOKENS, HEADS, SIZE, HIDDEN = 128, 16, 64, 128


def block_in_torch(query, key, value, shift, gain, offset, up, up_bias, down, down_bias):
    heads_first = (it.transpose(0, 1)[None] for it in (query, key, value))
    x = functional.scaled_dot_product_attention(*heads_first, scale=1)[0].transpose(0, 1) + shift
    x = functional.layer_norm(x, x.shape, gain, offset)
    return functional.linear(functional.linear(x, up, up_bias).tanh(), down, down_bias)


def block_in_atb():
    import torch_atb as atb

    def elewise(kind):
        return atb.ElewiseParam(atb.ElewiseParam.ElewiseType[f"ELEWISE_{kind}"])

    packed = atb.SelfAttentionParam.CalcType.PA_ENCODER
    steps = [
        (atb.SelfAttentionParam(head_num=HEADS, calc_type=packed), ["key", "value", "lengths"]),
        (elewise("ADD"), ["shift"]),
        (atb.LayerNormParam(atb.LayerNormParam.LayerNormType.LAYER_NORM_NORM), ["gain", "offset"]),
        (atb.LinearParam(), ["up", "up_bias"]),
        (elewise("TANH"), []),
        (atb.LinearParam(), ["down", "down_bias"]),
    ]
    builder = atb.Builder("block")
    x = builder.add_input("query")
    for param, names in steps:
        x = builder.add_node([x, *map(builder.add_input, names)], param).get_output(0)
    builder.mark_output(x)
    return builder.build()


def atb() -> None:
    whole = TOKENS, HEADS, SIZE
    shapes = [whole, whole, whole, whole[1:], whole, whole]
    shapes += [(HIDDEN, SIZE), (HIDDEN,), (HIDDEN, HIDDEN), (HIDDEN,)]
    halves = [torch.randn(shape).half() for shape in shapes]
    inputs = [*halves[:3], torch.tensor([TOKENS], dtype=torch.int32), *halves[3:]]
    singles, graph = [it.float() for it in halves], block_in_atb()
    exact = block_in_torch(*(it.double() for it in halves))
    error = tc.compare(exact, graph.forward(inputs)[0]).relative_error
    calls = lambda: graph.forward(inputs), lambda: block_in_torch(*singles)
    ours, eager = medians(*calls, rounds=31, repeats=20)
    print(f"torch_atb graph: {ours * 1e3:.2f} ms, relative error {error:.1e} against float64")
    print(f"float32 torch eager: {eager * 1e3:.2f} ms, {eager / ours:.2f} times as long")


def pybuda() -> None:
    import pybuda
    import transformers

    model = transformers.BertForQuestionAnswering.from_pretrained(BERT)
    tokens = transformers.AutoTokenizer.from_pretrained(BERT)(
        "Where is the key?",
        "The key lies under the third flowerpot from the door.",
        max_length=384,
        padding="max_length",
        return_tensors="pt",
    )
    device = pybuda.TTDevice("tt0", module=pybuda.PyTorchModule("bert", model))
    program = tc.compile(model, tokens, precision="16bit")

    def through_queues():
        device.push_to_inputs(tokens)
        return pybuda.run_inference().get()

    is_same = torch.equal(through_queues()[0].value(), program(**tokens).start_logits)
    ours, native = medians(through_queues, lambda: program(**tokens), rounds=11)
    print(f"PyBuda: {ours * 1e3:.0f} ms, with {'the same' if is_same else 'OTHER'} logits")
    print(f"native call at 16bit: {native * 1e3:.0f} ms, {native / ours:.3f} times as long")


if __name__ == "__main__":
    compat.install()
    torch.manual_seed(0)
    with torch.no_grad():
        for part in (atb, pybuda):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
