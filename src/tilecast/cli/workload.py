"""The flags that make up a model's inputs, to benchmark or profile it."""

import argparse
from collections.abc import Mapping

from tilecast.bench.onnx_file import OnnxWorkload
from tilecast.bench.workload import Workload
from tilecast.cli.arrays import read_inputs
from tilecast.cli.flags import count, refuse_flags
from tilecast.ir.graph import TensorType
from tilecast.pipelines.questions import WINDOW
from tilecast.pipelines.tokenizer import require_text
from tilecast.runtime.memory import require_memory

FLAGS = "--length", "--shortest", "--question", "--context"
_BYTES_PER_TOKEN = 24  # its id, its mask and its type


def add_workload(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Gives their group, to which each command adds a `--batch` of its own."""
    group = parser.add_argument_group(
        "a Hugging Face or ONNX model's inputs; default: seeded and random"
    )
    add = group.add_argument
    add("--length", type=count, default=WINDOW, metavar="N", help="tokens; default: %(default)s")
    add("--shortest", type=count, metavar="N", help="sequences have from N tokens to --length")
    add("--question", metavar="TEXT", help="with its context, padded to --length")
    add("--context", metavar="TEXT", help="the text that holds the answer")
    return group


def onnx_workload_of(
    types: Mapping[str, TensorType], batch: int, options: argparse.Namespace
) -> OnnxWorkload:
    refuse_flags(options, ["--question", "--context"], "a Hugging Face model")
    given = read_inputs(options.input, types)
    is_all_given = bool(given) and given.keys() >= types.keys()
    return OnnxWorkload(batch, options.length, options.shortest, given, is_all_given)


def workload_of(model: str, batch: int, options: argparse.Namespace) -> Workload:
    require_text(options.question or "", "question")
    require_text(options.context or "", "context")
    require_memory(batch * options.length * _BYTES_PER_TOKEN)  # a tokenizer would abort
    return Workload(
        model, batch, options.length, options.question, options.context, options.shortest
    )
