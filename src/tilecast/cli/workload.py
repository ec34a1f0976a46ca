"""The flags that say what to benchmark or profile."""

import argparse

from tilecast.bench.workload import Workload
from tilecast.cli.common import count
from tilecast.hub.question_answering import WINDOW

_DEFAULT_MODEL = "google-bert/bert-large-cased-whole-word-masking-finetuned-squad"


def add_workload(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default=_DEFAULT_MODEL, help="default: %(default)s")
    parser.add_argument(
        "--question", help="padded to --length; default: random tokens, none masked"
    )
    parser.add_argument("--context")
    parser.add_argument("--batch", type=count, default=1)
    parser.add_argument("--length", type=count, default=WINDOW, help="tokens; default: %(default)s")


def workload_of(options: argparse.Namespace) -> Workload:
    return Workload(options.model, options.batch, options.length, options.question, options.context)
