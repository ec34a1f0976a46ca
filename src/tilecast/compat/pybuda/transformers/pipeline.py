"""`transformers.pipeline`, around a compiled model."""

from dataclasses import replace
from typing import Any

from tilecast.compat import settings
from tilecast.compat.pybuda.config import _get_global_compiler_config
from tilecast.compat.pybuda.transformers.text_to_text import TextToText, is_text_to_text
from tilecast.compat.pybuda.transformers.version_4 import with_records_inside
from tilecast.compat.refusals import Misuse, log_ignored, refuse_options, refusing
from tilecast.compat.signatures import type_checked
from tilecast.hub.pretrained import compiled

__getattr__ = refusing("pybuda.transformers.pipeline")


@type_checked
def pipeline(
    pipeline_type: str,
    *args: Any,
    forward_fn: object = None,
    pybuda_max_length: int | None = None,
    **kwargs: Any,
) -> Any:
    import transformers  # slow, and most programs that import pybuda make no pipeline

    refuse_options("pybuda.transformers.pipeline", forward_fn=forward_fn)
    config = _get_global_compiler_config()
    options = replace(settings.options, precision=config._precision())
    padding = {} if pybuda_max_length is None else {"pybuda_max_length": pybuda_max_length}
    log_ignored("pybuda", config._hints() | padding)
    if is_text_to_text(pipeline_type):
        made = _text_to_text(pipeline_type, *args, **kwargs)
    else:
        made = transformers.pipeline(pipeline_type, *args, **{"device": "cpu", **kwargs})
    made.model = compiled(with_records_inside(made.model.eval(), is_inside=True), options)
    return made


def _text_to_text(task: str, model: Any = None, tokenizer: Any = None, **settings: Any) -> Any:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    if tokenizer is None and isinstance(model, str):
        tokenizer = model
    if model is None or tokenizer is None:
        raise Misuse("it needs a model and a tokenizer, or a model's name", at=task)
    if isinstance(model, str):
        model = AutoModelForSeq2SeqLM.from_pretrained(model)
    if isinstance(tokenizer, str):
        tokenizer = AutoTokenizer.from_pretrained(tokenizer)
    return TextToText(task, model, tokenizer, settings)
