"""What programs written for transformers 4 rely on, and transformers 5 fails at."""

import copy
import sys
from functools import wraps
from typing import Any

from tilecast.compat.import_hooks import after_import


def extend_transformers() -> None:
    """Only calls that transformers 5 would refuse get a new meaning."""
    after_import("transformers.modeling_utils", _accept_torchscript)
    after_import("transformers.models.auto.feature_extraction_auto", _accept_images)


def with_records_inside(module: Any, is_inside: bool = False) -> Any:
    """The module, or a copy on the same weights in which `config.return_dict = False` works.

    Version 5 reads that setting in inner models too, though their callers need records. In the
    copy, only the outermost model has it. With `is_inside`, none has.
    """
    if "transformers.modeling_utils" not in sys.modules:
        return module
    model_class = sys.modules["transformers.modeling_utils"].PreTrainedModel
    copies: dict[Any, Any] = {None: None}

    def visit(part: Any, is_inner: bool) -> Any:
        if part not in copies:
            is_model = is_inner or isinstance(part, model_class)
            children = {name: visit(child, is_model) for name, child in part._modules.items()}
            config = vars(part).get("config")
            changes = {} if children == part._modules else {"_modules": children}
            if is_inner and getattr(config, "return_dict", True) is False:
                changes["config"] = _changed(config, return_dict=True)
            copies[part] = _changed(part, **changes) if changes else part
        return copies[part]

    return visit(module, is_inside)


def _changed(original: Any, **attributes: Any) -> Any:
    changed = copy.copy(original)
    vars(changed).update(attributes)
    return changed


def _accept_torchscript(modeling: Any) -> None:
    """`from_pretrained(..., torchscript=True)` asks for a model that gives tuples."""
    load = modeling.PreTrainedModel.from_pretrained.__func__

    @wraps(load)
    def from_pretrained(cls: Any, /, *args: Any, torchscript: bool = False, **kwargs: Any) -> Any:
        model = load(cls, *args, **kwargs)
        if torchscript:
            model.config = _changed(model.config, return_dict=False)
        return model

    modeling.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


def _accept_images(auto: Any) -> None:
    """`AutoFeatureExtractor` is now for sound alone."""
    load = auto.AutoFeatureExtractor.from_pretrained.__func__

    @wraps(load)
    def from_pretrained(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return load(cls, *args, **kwargs)
        except ValueError:
            return sys.modules["transformers"].AutoImageProcessor.from_pretrained(*args, **kwargs)

    auto.AutoFeatureExtractor.from_pretrained = classmethod(from_pretrained)
