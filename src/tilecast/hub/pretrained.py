"""`from_pretrained`: loads a Hugging Face model whose forward pass runs as compiled programs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from tilecast.compiler import check_device
from tilecast.frontends.keywords import options_from
from tilecast.hub.checkpoint import Checkpoint
from tilecast.hub.loading import load_as_saved
from tilecast.runtime.options import KEEPS_LEVELS, Options

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def from_pretrained(
    name_or_folder: str | os.PathLike[str], *, head: str | None = None, **options: Any
) -> Any:
    """Load a Hugging Face model in float32, to call, to `.generate` with, or for a pipeline.

    `head` names a transformers class, such as "AutoModel"; by default it is the one that the
    checkpoint was saved from. `options` are those of `compile`, and transformers' `revision`,
    `token`, `subfolder`, `cache_dir`, `local_files_only`, `trust_remote_code` and `gguf_file`. The
    first call with each set of arguments compiles a program, which `.programs` then lists.
    """
    checkpoint = Checkpoint.taken_from(name_or_folder, options)
    check_device(options_from(options))
    model = load_as_saved(checkpoint, head)
    usual = {"precision": usual_precision(checkpoint, model)}
    return compiled(model, options_from(usual | options))


def usual_precision(checkpoint: Checkpoint, model: PreTrainedModel) -> str:
    from tilecast.frontends.pytorch.mapped import source_of  # torch is an extra

    has_levels = any(source and source.grid for source in map(source_of, model.parameters()))
    return KEEPS_LEVELS if has_levels or checkpoint.is_gguf else "float32"


def compiled(model: PreTrainedModel, options: Options) -> PreTrainedModel:
    """A shallow copy, which keeps the config and the helpers that pipelines rely on."""
    from tilecast.hub.compiled_model import compiled_copy  # torch is an extra

    options.check_patterns(dict(model.named_modules()))
    return compiled_copy(model, options)
