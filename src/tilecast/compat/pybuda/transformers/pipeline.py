"""`transformers.pipeline`, around a compiled model."""

from dataclasses import replace
from typing import Any

from tilecast.compat import settings
from tilecast.compat.pybuda.config import _get_global_compiler_config
from tilecast.compat.refusals import log_ignored, refuse_options, refusing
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
    made = transformers.pipeline(pipeline_type, *args, **{"device": "cpu", **kwargs})
    made.model = compiled(made.model.eval(), options)
    return made
