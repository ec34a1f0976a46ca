"""An op is a function of `tc.ops`. This makes it one program, with the options that all share."""

import inspect
from collections.abc import Callable, Collection
from functools import partial, wraps
from typing import Any, TypeAlias

import tilecast as tc
from tilecast import ops
from tilecast.compat.refusals import Misuse, log_ignored_once
from tilecast.compat.ttnn.calls import function, public_name, require, with_keywords
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import Shape, require_dtype
from tilecast.runtime.tensors import is_tensor

Value: TypeAlias = Any  # a tensor as a definition sees it: an operand of a fused function
Op: TypeAlias = Callable[..., Any]

SHARED_OPTIONS = ("dtype", "memory_config", "output_tensor", "program_config")
_WIDE = "float32"
_NARROW_INTEGERS = ("int8", "uint8", "uint16")


def op(
    definition: Op,
    *,
    like: str = "",
    stored: Collection[str] = (),
    in_place: bool = False,
    fused: bool = True,
    **defaults: Any,
) -> Op:
    """The ttnn op for a definition, which computes in float32 and is rounded once.

    The result has the type and layout of the first tensor, or of the first that `like` names, and
    the memory config of the first, unless the call or `defaults` say otherwise. The operands in
    `stored` keep their type. With `in_place`, the result is written to the first operand. A
    definition that is not `fused` gets eager tensors as they are.
    """
    own = inspect.signature(definition).parameters

    def rounded(arguments: dict[str, Any], dtype: str, is_given: bool) -> Any:
        widened = partial(_widened, dtype=dtype, is_given=is_given)
        given = {key: it if key in stored else _each(it, widened) for key, it in arguments.items()}
        result = definition(**given)
        if any(result is arguments[key] for key in stored):
            return result
        return _each(result, partial(_cast, dtype=dtype, is_given=is_given))

    program = tc.fuse(rounded)

    @wraps(definition)
    def run(**arguments: Any) -> Any:
        options = defaults | {key: it for key, it in arguments.items() if it is not None}
        arguments = {key: it for key, it in arguments.items() if key in own}
        first, model = _operands(arguments, like)
        output, dtype = options.get("output_tensor"), options.get("dtype")
        require_dtype(dtype or model.dtype)
        # Of a program config, only these three fields have to do with values.
        config = options.get("program_config")
        if getattr(config, "exp_approx_mode", False):
            log_ignored_once(public_name(definition), {"exp_approx_mode": True})
        if activation := getattr(config, "fused_activation", None):
            require("fused_activation" in own, "it takes no program config with an activation")
            arguments["fused_activation"] = activation
        if in_place or getattr(config, "inplace", False):
            output = first
        if output is not None:
            _operands({"x": first, "output": require_tensor(output)})
            output._require_writable()
            dtype = output.dtype

        if device := first.device():
            device._programs.add((definition, dtype, *map(_spec, arguments.values())))
        values = {key: _each(it, _read) for key, it in arguments.items()}
        if fused:
            result = program(values, (dtype or model.dtype).value, dtype is not None)
        else:
            result = definition(**values)
            result = result if dtype in (None, model.dtype) else result.to(dtype.value)
        if output is not None:
            return output._write(result)
        layout = options.get("layout", model.layout)
        memory_config = options.get("memory_config", first._memory_config)
        return _each(result, lambda it: Tensor._of(it, layout, first.device(), memory_config))

    return function(with_keywords(run, own, SHARED_OPTIONS))


def op_with(**options: Any) -> Callable[[Op], Op]:
    return partial(op, **options)


def named(name: str, definition: Op, **options: Any) -> Op:
    """The op for a definition that has no name, or that serves under several."""
    renamed = wraps(definition)(lambda **arguments: definition(**arguments))
    renamed.__name__ = renamed.__qualname__ = name
    return op(renamed, **options)


def sizes(x: Value, rank: int) -> Shape:
    shape = Shape(getattr(x, "shape", ()))
    require(len(shape) == rank, f"an operand of shape {list(shape)} needs {rank} dimensions")
    return shape


def _operands(arguments: dict[str, Any], like: str = "") -> tuple[Tensor, Tensor]:
    """The first tensor, and the one that the result is like."""
    items = [it for argument in arguments.values() for it in _listed(argument)]
    tensors = [require_tensor(it) for it in items if isinstance(it, Tensor) or is_tensor(it)]
    first = tensors[0] if tensors else require_tensor(items[0] if items else None)
    devices = {tensor.device() for tensor in tensors}
    if len(devices) > 1:
        places = " and ".join(sorted(str(device or "the host") for device in devices))
        raise Misuse(f"the operands are on {places}", fix="put them on one with `ttnn.to_device`")
    models = (it for it in map(arguments.get, like.split()) if isinstance(it, Tensor))
    return first, next(models, first)


def _listed(argument: Any) -> Collection[Any]:
    return argument if isinstance(argument, tuple | list) else [argument]


def _each(argument: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(argument, tuple | list):
        return (list if isinstance(argument, list) else tuple)(map(change, argument))
    return change(argument)


def _spec(argument: Any) -> object:
    """What a chip compiles an op for. Numbers and lists are left to each run."""
    if isinstance(argument, Tensor):
        return argument._shape, argument._dtype, argument._layout
    return None


def _read(item: Any) -> Any:
    return item._read() if isinstance(item, Tensor) else item


def _widened(item: Any, dtype: str, is_given: bool) -> Any:
    """As an op computes with it, for a result of `dtype`.

    Beside integers, a whole number such as 0.0 is an integer. Narrow integers do not wrap on the
    way to another type that was asked for.
    """
    if "int" in dtype and isinstance(item, float) and item.is_integer():
        return int(item)
    own = getattr(item, "dtype", "")
    if is_given and own != dtype and own in _NARROW_INTEGERS:
        return ops.cast(item, "int32")
    return ops.cast(item, _WIDE) if "float" in own else item


def _cast(result: Value, dtype: str, is_given: bool) -> Value:
    """A fraction that comes of integers is not cut back to one, unless that was asked for."""
    is_fraction = "float" in result.dtype and "int" in dtype and not is_given
    return ops.cast(result, _WIDE if is_fraction else dtype)
