"""What PyTorch makes of a model, and of each module in it."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from tilecast.checking.comparison import leaves_of
from tilecast.errors import ModelError, first_line
from tilecast.ir.dtypes import Array


def run_with_hooks(model: Any, example: Any) -> tuple[Any, dict[str, list[Array]]]:
    """Its result, and the tensors that each module returned."""
    from tilecast.frontends.pytorch.export import for_inference  # torch is an extra

    private = example.transformed(lambda tensor: tensor)  # the model may write to its inputs
    returned: dict[str, list[Array]] = defaultdict(list)

    def record(name: str, module: Any, arguments: Any, result: Any) -> None:
        leaves = leaves_of(result).values()  # copied, since a later module may work in place
        returned[name] += (leaf.copy() for leaf in leaves if isinstance(leaf, np.ndarray))

    with ExitStack() as hooks, for_inference(model):
        for name, module in model.named_modules(remove_duplicate=False):
            hooks.enter_context(module.register_forward_hook(partial(record, name)))
        try:
            return model(*private.args, **private.kwargs), returned
        except Exception as error:
            raise ModelError(f"the model fails on these inputs: {first_line(error)}") from error
