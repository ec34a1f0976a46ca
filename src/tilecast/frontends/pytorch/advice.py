"""Says why a module cannot be captured, with advice that fits the cause."""

import re
import traceback
from pathlib import Path

import torch

from tilecast.errors import Error, ModelError, ResourceError, first_line
from tilecast.frontends.pytorch.eager import eager
from tilecast.frontends.pytorch.example import Example
from tilecast.frontends.pytorch.fx import TORCH_FOLDER
from tilecast.frontends.pytorch.internals import (
    DataDependentOutputException,
    GuardOnDataDependentSymNode,
)
from tilecast.frontends.pytorch.state import PASS_THE_STATE, keeps_state

_OWN_FOLDER = str(Path(__file__).parents[2])
_BY_MESSAGE = {
    r"\.numpy\(\)|data pointer": "it hands a tensor to NumPy or native code; write that in torch",
    r"in output, which is not a known type": "return tensors, in tuples, lists and dicts",
    r"Sym(Int|Float|Bool)": "it needs a size as a plain number; call int() on it, which fixes it",
}


def refuse_untraceable(module: torch.nn.Module) -> None:
    """Export's own errors for these modules say nothing of the cause."""
    for name, part in module.named_modules():
        tensors = [*part.parameters(recurse=False), *part.buffers(recurse=False)]
        if isinstance(part, torch.jit.ScriptModule):
            problem, fix = "is TorchScript", "compile the module that it was made from"
        elif _is_quantised(part, tensors):
            problem, fix = "is quantised", "compile the float model, with precision='8bit'"
        elif any(map(torch.nn.parameter.is_lazy, tensors)):
            problem, fix = "has no weights yet", "call the model once first"
        else:
            continue
        raise ModelError(f"this {type(part).__name__} {problem}", at=name, fix=fix)


def _is_quantised(part: torch.nn.Module, tensors: list[torch.Tensor]) -> bool:
    homes = (type(it).__module__ for it in (part, *tensors))
    is_library = any(
        re.match(r"torch\.ao\.nn\..*quantized|torchao|bitsandbytes", it) for it in homes
    )
    return is_library or any(tensor.is_quantized for tensor in tensors)


def export_failure(module: torch.nn.Module, example: Example, error: Exception) -> Error:
    if isinstance(error, MemoryError):
        return ResourceError("memory ran out while the model was traced")
    if written := re.match(r"Constant (\S+) is mutated", str(error)):
        return keeps_state([written[1]], PASS_THE_STATE)
    start = f"torch.export cannot trace {type(module).__name__}"
    if isinstance(error, GuardOnDataDependentSymNode | DataDependentOutputException):
        problem = f"{start}: a branch or a size is data-dependent"
        fix = "do not branch on the values of tensors, but choose with torch.where"
        return ModelError(problem, at=_line_of(error), fix=fix)
    fix = next((it for words, it in _BY_MESSAGE.items() if re.search(words, str(error))), "")
    if not fix:
        try:
            with eager(module) as run:
                run(example)
            fix = "it runs in PyTorch, so write that part in a way that torch.export takes"
        except Exception as own:
            error, fix = own, "it fails on the example in PyTorch too, so mend that first"
    return ModelError(f"{start}: {described(error)}", at=_line_of(error), fix=fix)


def described(error: BaseException) -> str:
    """A `KeyError`'s text, for one, is no more than the key."""
    text, kind = first_line(error), type(error).__name__
    return text if isinstance(error, RuntimeError) or text == kind else f"{kind}: {text}"


def _line_of(error: BaseException) -> str:
    """The innermost in the model's own code."""
    frames = traceback.extract_tb(error.__traceback__)
    entered = next((at for at, it in enumerate(frames) if it.name == "_call_impl"), len(frames))
    own = [it for it in frames[entered:] if not it.filename.startswith((TORCH_FOLDER, _OWN_FOLDER))]
    return f"{Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
