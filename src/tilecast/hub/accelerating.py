"""`accelerate`: compiles the transformers models inside an object that is already loaded."""

from typing import Any, TypeVar

from tilecast.compiler import check_device
from tilecast.errors import ModelError
from tilecast.extras import require_extra
from tilecast.frontends.keywords import options_from
from tilecast.hub.pretrained import compiled
from tilecast.runtime.options import Options

T = TypeVar("T")


def accelerate(model: T, **options: Any) -> T:
    """A twin of a transformers, sentence-transformers or PEFT model, whose passes run compiled.

    It has the model's interface and shares its layers, which are put in evaluation mode. `options`
    are those of `compile`. The model itself goes on running in torch.
    """
    chosen = options_from(options)
    check_device(chosen)
    require_extra("torch", "torch", "transformers")
    if (twin := _accelerated(model, chosen)) is model:
        problem = f"a {type(model).__name__} has no transformers model in it"
        raise ModelError(problem, fix="use tilecast.compile")
    return twin.eval()


def forbid_compiles(model: Any, forbidden: bool = True) -> None:
    """From now on, a call that no program of the model takes raises instead of compiling one.

    `model` is from `from_pretrained` or `accelerate`. Warm it up first, with one call of each kind.
    """
    require_extra("torch", "torch", "transformers")
    from tilecast.hub.compiled_model import CompiledModel  # torch is an extra

    parts = model.modules() if hasattr(model, "modules") else ()
    if not (found := [part for part in parts if isinstance(part, CompiledModel)]):
        problem = f"this {type(model).__name__} compiles nothing"
        raise ModelError(problem, fix="give what from_pretrained or accelerate returned")
    for part in found:
        part._runner.programs.may_compile = not forbidden


def _accelerated(module: Any, options: Options) -> Any:
    """Only the modules on the way to a transformers model are copied."""
    import torch
    import transformers

    if isinstance(module, transformers.PreTrainedModel):
        return compiled(module, options)
    if not isinstance(module, torch.nn.Module):
        return module
    children = {name: _accelerated(child, options) for name, child in module._modules.items()}
    if all(child is module._modules[name] for name, child in children.items()):
        return module
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), _modules=children)
    return twin
