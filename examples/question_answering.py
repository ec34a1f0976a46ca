"""Compile a Hugging Face model once, and ask it questions of any length.

python examples/question_answering.py [NAME_OR_FOLDER]
"""

import sys

from transformers import AutoModelForQuestionAnswering, AutoTokenizer

import tilecast as tc

name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilbert-base-cased-distilled-squad"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForQuestionAnswering.from_pretrained(name)

example = tokenizer("Who wrote it?", "Ada wrote it.", return_tensors="pt")
program = tc.compile(model, example, precision="16bit")

context = "The lighthouse was built of granite in 1874. Its keeper rowed to the island at dawn."
for question in ("What is the lighthouse made of?", "When did the keeper row?"):
    inputs = tokenizer(question, context, return_tensors="pt")
    result = program(**inputs)
    start, end = result.start_logits.argmax(), result.end_logits.argmax()
    print(question, tokenizer.decode(inputs.input_ids[0, start : end + 1]))

report = tc.verify(program, model, inputs)
print(report)
