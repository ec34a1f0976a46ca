"""Models in plain JAX, each a function of a transformers config, its parameters and its inputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from tilecast.bench.models import bert, resnet, t5
from tilecast.bench.models.layers import Params, params_from
from tilecast.errors import UnsupportedError

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_BY_CLASS: dict[str, Callable[..., Any]] = {
    "BertModel": bert.hidden_states,
    "BertForQuestionAnswering": bert.answer_logits,
    "ResNetModel": resnet.features,
    "ResNetForImageClassification": resnet.class_logits,
    "T5Model": t5.hidden_states,
}


def in_jax(module: PreTrainedModel) -> tuple[Callable[..., Any], Params]:
    """A transformers model as `apply(params, *inputs)`, and those parameters."""
    if (function := _BY_CLASS.get(type(module).__name__)) is None:
        problem = f"{type(module).__name__} has no version in JAX"
        raise UnsupportedError(problem, fix=f"there are {', '.join(_BY_CLASS)}")
    state = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    return partial(function, module.config), params_from(state)
