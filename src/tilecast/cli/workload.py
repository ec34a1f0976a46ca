"""The flags that say what to benchmark or profile."""

import argparse

from tilecast.bench.workload import Workload
from tilecast.cli.common import count
from tilecast.hub.question_answering import WINDOW

_DEFAULT_MODEL = "google-bert/bert-large-cased-whole-word-masking-finetuned-squad"


def add_workload(parser: argparse.ArgumentParser, several_batches: bool = False) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        help=f"a name, a folder, or a config.json for random weights; default: {_DEFAULT_MODEL}",
    )
    parser.add_argument(
        "--question", help="padded to --length; default: random tokens, none masked"
    )
    parser.add_argument("--context")
    if several_batches:
        parser.add_argument("--batch", type=count, action="append", help="may be repeated")
    else:
        parser.add_argument("--batch", type=count, default=1)
    parser.add_argument("--length", type=count, help=f"tokens; default: {WINDOW}")
    parser.add_argument(
        "--shortest", type=count, help="random sequences have from this many tokens to --length"
    )


def workload_of(options: argparse.Namespace, batch: int | None = None) -> Workload:
    return Workload(
        _DEFAULT_MODEL if options.model is None else options.model,
        batch or options.batch,
        options.length or WINDOW,
        options.question,
        options.context,
        options.shortest,
    )
