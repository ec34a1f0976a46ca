"""Golden functions of reductions, products and norms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional as F

from tilecast.compat.ttnn.golden.elementwise import activated
from tilecast.compat.ttnn.types import TILE_SIZE


def _reduction(compute: Callable[..., Any], takes_correction: bool = False) -> Callable[..., Any]:
    def golden(
        x: Any, dim: Any = None, keepdim: bool = False, scalar: float = 1, correction: Any = True
    ) -> Any:
        options = {"correction": int(correction)} if takes_correction else {}
        dims = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
        return compute(x * scalar, dims, keepdim=keepdim, **options)

    return golden


def _prod(x: Any, dims: Sequence[int], keepdim: bool) -> Any:
    for dim in dims:
        x = x.prod(dim, keepdim=True)
    return x if keepdim else x.squeeze(dims)


def _scan(compute: Callable[..., Any]) -> Callable[..., Any]:
    def golden(x: Any, dim: int, reverse_order: bool = False) -> Any:
        return compute(x.flip(dim), dim).flip(dim) if reverse_order else compute(x, dim)

    return golden


def _topk(
    x: Any,
    k: int = 32,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    stable: bool = False,
    indices_tensor: Any = None,
) -> tuple[Any, Any]:
    values, places = (
        part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True)
    )
    return values, places if indices_tensor is None else indices_tensor.gather(dim, places)


def _ema(x: Any, alpha: float) -> Any:
    averages = [x[..., 0]]
    for column in x.unbind(-1)[1:]:
        averages.append(column.lerp(averages[-1], alpha))
    return torch.stack(averages, -1)


def _var_hw(x: Any) -> Any:
    padded = (x.shape[-2] + -x.shape[-2] % TILE_SIZE) * (x.shape[-1] + -x.shape[-1] % TILE_SIZE)
    deviations = x.double() - x.double().mean((-2, -1), keepdim=True)
    return (deviations.square().sum((-2, -1), keepdim=True) / padded).to(x.dtype)


def _moe(x: Any, expert_mask_tensor: Any, topk_mask_tensor: Any, k: int = 32) -> Any:
    scores, experts = (x + expert_mask_tensor).topk(k)
    return ((scores + topk_mask_tensor).softmax(-1) * (experts == 0)).sum(-1, keepdim=True)


def masked_softmax(
    x: Any, scale: Any = None, mask: Any = None, is_causal_mask: bool = False
) -> Any:
    scores = x.float() * (1 if scale is None else scale)
    return (scores if mask is None else scores + mask).softmax(-1)


def _linear(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: Any = None,
    program_config: Any = None,
) -> Any:
    result = (a.mT if transpose_a else a) @ (b.mT if transpose_b else b).to(a.dtype)
    result = result if bias is None else result + bias.squeeze()
    return activated(result, [getattr(program_config, "fused_activation", None), activation])


def _sparse_matmul(
    a: Any, b: Any, sparsity: Any, is_input_a_sparse: bool = False, is_input_b_sparse: bool = True
) -> Any:
    products = (
        a if is_input_a_sparse else a[(..., *[None] * (b.ndim - 2), slice(None), slice(None))]
    ) @ b
    return products * (sparsity != 0).reshape(*products.shape[:-2], 1, 1)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight.flatten()[: x.shape[-1]]
    return x if bias is None else x + bias.flatten()[: x.shape[-1]]


def _norm(compute: Callable[..., Any]) -> Callable[..., Any]:
    def golden(
        x: Any,
        weight: Any = None,
        *,
        epsilon: float = 1e-12,
        bias: Any = None,
        residual_input_tensor: Any = None,
    ) -> Any:
        total = x.float() + (0 if residual_input_tensor is None else residual_input_tensor)
        return _affine(compute(total, x.shape[-1:], eps=epsilon), weight, bias).to(x.dtype)

    return golden


def _sums(powers: Sequence[int]) -> Callable[..., Any]:
    def golden(x: Any, residual_input_tensor: Any = None, dtype: Any = None) -> Any:
        total = x.float() + (0 if residual_input_tensor is None else residual_input_tensor)
        sums = torch.stack([(total**power).sum(-1, keepdim=True) for power in powers], -2)
        tiles = F.pad(sums, (0, TILE_SIZE - 1)).flatten(-2)
        return tiles if dtype else tiles.bfloat16()

    return golden


def _from_sums(count: int) -> Callable[..., Any]:
    def golden(
        x: Any, stats: Any, epsilon: float = 1e-12, weight: Any = None, bias: Any = None
    ) -> Any:
        moments = stats[..., ::TILE_SIZE].float().unflatten(-1, (-1, count)).mean(-2) / x.shape[-1]
        square, mean = F.pad(moments, (0, 2 - count)).split(1, -1)
        return _affine((x - mean) / (square - mean**2 + epsilon).sqrt(), weight, bias).to(x.dtype)

    return golden


def _batch_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    training: bool = False,
    eps: float = 1e-5,
    momentum: float = 0.1,
    weight: Any = None,
    bias: Any = None,
) -> Any:
    given = *([None] * 2 if training else [running_mean, running_var]), weight, bias
    mean, var, gain, shift = (
        None if parameter is None else parameter.flatten() for parameter in given
    )
    return F.batch_norm(x, mean, var, gain, shift, training, momentum, eps)


def _group_norm(
    x: Any,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Any = None,
    bias: Any = None,
    memory_config: Any = None,
    input_mask: Any = None,
    inplace: Any = None,
) -> Any:
    """A parameter that is padded for each core needs the memory config, which has their width."""
    spec, channels = memory_config and memory_config.shard_spec, x.shape[-1]
    width = spec.shape[1] if spec else channels
    gain, shift = (
        None
        if packed is None
        else packed.reshape(channels // width, -1)[:, :width].flatten().float()
        for packed in (weight, bias)
    )
    return F.group_norm(x.float().movedim(-1, 1), num_groups, gain, shift, epsilon).movedim(1, -1)


def _as_moreh(compute: Callable[..., Any], x: Any, dim: Any, keepdim: bool) -> Any:
    dims = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    result = compute(x, dim=dims, keepdim=True)
    for axis in () if keepdim else sorted((dim % x.ndim for dim in dims), reverse=True):
        result = result.squeeze(axis) if axis < result.ndim - 2 else result
    return result


TABLE: dict[str, Callable[..., Any]] = {
    "sum": _reduction(torch.sum),
    "mean": _reduction(torch.mean),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "prod": _reduction(_prod),
    "var": _reduction(torch.var, takes_correction=True),
    "std": _reduction(torch.std, takes_correction=True),
    "argmax": lambda x, dim=None, keepdim=False: x.argmax(dim, keepdim),
    "cumsum": _scan(torch.cumsum),
    "cumprod": _scan(torch.cumprod),
    "topk": _topk,
    "sort": lambda x, dim=-1, descending=False, stable=False: _topk(
        x, x.shape[dim], dim, descending
    ),
    "ema": _ema,
    "var_hw": _var_hw,
    "std_hw": lambda x: _var_hw(x).sqrt(),
    "normalize_hw": lambda x: F.layer_norm(x, x.shape[-2:], eps=0),
    "normalize_global": lambda x: F.layer_norm(x, x.shape, eps=0),
    "moe": _moe,
    **dict.fromkeys(["softmax", "softmax_in_place"], lambda x, dim=-1: x.softmax(dim)),
    "scale_mask_softmax": masked_softmax,
    "scale_mask_softmax_in_place": masked_softmax,
    "scale_causal_mask_hw_dims_softmax_in_place": masked_softmax,
    "linear": _linear,
    "matmul": _linear,
    "addmm": lambda x, mat1_tensor, mat2_tensor, alpha=1, beta=1: x.addmm(
        mat1_tensor, mat2_tensor, alpha=alpha, beta=beta
    ),
    "matmul_batched_weights": lambda a, input_tensors_b: [a @ b for b in input_tensors_b],
    "sparse_matmul": _sparse_matmul,
    "embedding": lambda x, weight, padding_idx=None, layout=None, embeddings_type=None: F.embedding(
        x.long().flatten(1) if x.ndim > 2 else x.long(), weight.flatten(0, -2)
    ),
    "layer_norm": _norm(F.layer_norm),
    "rms_norm": _norm(F.rms_norm),
    "layer_norm_pre_all_gather": _sums([2, 1]),
    "rms_norm_pre_all_gather": _sums([2]),
    "layer_norm_post_all_gather": _from_sums(2),
    "rms_norm_post_all_gather": _from_sums(1),
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "moreh_abs_pow": lambda x, p: x.abs().pow(p),
    "moreh_sum": lambda x, dim=None, keepdim=False: _as_moreh(torch.sum, x, dim, keepdim),
    "moreh_mean": lambda x, dim=None, keepdim=False: _as_moreh(torch.mean, x, dim, keepdim),
    "moreh_norm": lambda x, p, dim=None, keepdim=False: _as_moreh(
        partial(torch.linalg.vector_norm, ord=p), x, dim, keepdim
    ),
    "moreh_cumsum": lambda x, dim: x.cumsum(dim),
    "moreh_softmax": lambda x, dim: x.softmax(dim),
    "moreh_softmin": lambda x, dim: F.softmin(x, dim),
    "moreh_logsoftmax": lambda x, dim: x.log_softmax(dim),
    "moreh_matmul": lambda a, b, transpose_input=False, transpose_other=False, bias=None: _linear(
        a, b, bias=bias, transpose_a=transpose_input, transpose_b=transpose_other
    ),
    "moreh_bmm": lambda x, mat2: x.bmm(mat2),
    "moreh_linear": lambda x, weight, bias=None: _linear(x, weight, bias=bias, transpose_b=True),
}
