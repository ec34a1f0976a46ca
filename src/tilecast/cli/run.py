"""Compile a question-answering model, and answer a question."""

import argparse

import tilecast
from tilecast.cli.common import add_threads, stage
from tilecast.hub.loading import load, load_model, silence_transformers
from tilecast.hub.question_answering import WINDOW, Question


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a Hugging Face model's name, or a folder")
    parser.add_argument("--question", required=True)
    parser.add_argument("--context", required=True, help="the text that holds the answer")
    add_threads(parser)


def run(options: argparse.Namespace) -> None:
    with stage(f"Loading {options.model}", "Loaded"):
        silence_transformers()
        config = load("AutoConfig", options.model)
        tokenizer = load("AutoTokenizer", options.model)
        positions = getattr(config, "max_position_embeddings", WINDOW)
        window = min(WINDOW, positions, tokenizer.model_max_length)
        question = Question.encode(tokenizer, options.question, options.context, window)
        model = load_model("AutoModelForQuestionAnswering", options.model)
    with stage("Compiling", "Compiled"):
        program = tilecast.compile(model, question.inputs, threads=options.threads)
    with stage("Answering", "Answered"):
        result = program(**question.inputs)
    print(question.answer(result.start_logits, result.end_logits))
