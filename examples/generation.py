"""Stream text from a language model with 8-bit weights.

python examples/generation.py [NAME_OR_FOLDER]
"""

import sys

from transformers import AutoTokenizer, TextStreamer

import tilecast as tc

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = tc.from_pretrained(name, precision="8bit")

# This is transformers' own `generate`. Its first call compiles the model.
prompt = tokenizer("Tides are caused by", return_tensors="pt", return_token_type_ids=False)
tokens = model.generate(**prompt, max_new_tokens=40, streamer=TextStreamer(tokenizer))
