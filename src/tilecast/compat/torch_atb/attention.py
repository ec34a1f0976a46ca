"""`SelfAttentionParam`, and the paged cache: `ReshapeAndCacheParam` and `PagedAttentionParam`."""

from enum import Enum
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import Misuse, refuse
from tilecast.compat.torch_atb.layered_cache import attend_to_layer
from tilecast.compat.torch_atb.param import (
    AclDataType,
    InputLayout,
    Operand,
    Param,
    Translation,
    choices,
)

_QuantType = choices(
    "QuantType", "QUANT_UNQUANT DEQUANT_FUSION QUANT_QKV_OFFLINE QUANT_QKV_ONLINE", "TYPE_"
)
_ScaleType = choices("ScaleType", "TOR LOGN", "SCALE_TYPE_")
_CompressType = choices("CompressType", "UNDEFINED KVHEAD KVHEAD_ROPE", "COMPRESS_TYPE_")

_BLOCKED = -3e38  # times a bfloat16 mask, which holds 1 where it hides a key
_COMPRESSED = (128, 128)  # a triangle of this shape stands for one of any size
_WINDOWED = ("SLIDING_WINDOW_NORM", "SLIDING_WINDOW_COMPRESS")
_CAUSAL = ("NORM_COMPRESS", "CAUSAL_MASK", *_WINDOWED)


class SelfAttentionParam(Param):
    QuantType, ScaleType = _QuantType, _ScaleType
    CalcType = choices("CalcType", "UNDEFINED ENCODER DECODER PA_ENCODER PREFIX_ENCODER")
    KernelType = choices("KernelType", "DEFAULT HIGH_PRECISION", "KERNELTYPE_")
    ClampType = choices("ClampType", "UNDEFINED MIN_MAX", "CLAMP_TYPE_")
    KvCacheCfg = choices("KvCacheCfg", "K_CACHE_V_CACHE K_BYPASS_V_BYPASS")
    CacheType = choices("CacheType", "NORM SWA", "CACHE_TYPE_")
    MaskType = choices(
        "MaskType",
        "UNDEFINED NORM ALIBI NORM_COMPRESS ALIBI_COMPRESS ALIBI_COMPRESS_SQRT "
        "ALIBI_COMPRESS_LEFT_ALIGN SLIDING_WINDOW_NORM SLIDING_WINDOW_COMPRESS CAUSAL_MASK",
        "MASK_TYPE_",
    )

    quant_type: Enum = QuantType.TYPE_QUANT_UNQUANT
    out_data_type: Enum = AclDataType.ACL_DT_UNDEFINED
    head_num: int = 0
    kv_head_num: int = 0
    q_scale: float = 1.0
    qk_scale: float = 1.0
    batch_run_status_enable: bool = False
    is_triu_mask: int = 0
    calc_type: Enum = CalcType.UNDEFINED
    kernel_type: Enum = KernelType.KERNELTYPE_DEFAULT  # both compute in float32 here
    clamp_type: Enum = ClampType.CLAMP_TYPE_UNDEFINED
    clamp_min: float = 0.0
    clamp_max: float = 0.0
    mask_type: Enum = MaskType.MASK_TYPE_UNDEFINED
    kvcache_cfg: Enum = KvCacheCfg.K_CACHE_V_CACHE
    scale_type: Enum = ScaleType.SCALE_TYPE_TOR
    input_layout: Enum = InputLayout.TYPE_BSND
    mla_v_head_size: int = 0
    cache_type: Enum = CacheType.CACHE_TYPE_NORM
    window_size: int = 0

    def _translated(self) -> Translation:
        self._require_defaults("quant_type", "out_data_type", "batch_run_status_enable")
        self._require_defaults("clamp_type", "kvcache_cfg", "scale_type", "input_layout")
        self._require_defaults("mla_v_head_size", "cache_type")
        _require_heads(self)
        if self._mask_kind not in ("UNDEFINED", "NORM", "ALIBI", *_CAUSAL):
            self._refuse("mask_type")
        has_mask = self._mask_kind not in ("UNDEFINED", "CAUSAL_MASK")
        if self.calc_type is self.CalcType.PREFIX_ENCODER:
            self._refuse("calc_type")
        if self.calc_type is not self.CalcType.PA_ENCODER:
            self._require_defaults("window_size")
        fits = self.window_size > 0 if self._mask_kind in _WINDOWED else self.window_size == 0
        self._require(fits, "window_size", "give one with a sliding window mask, and only then")
        if self.calc_type is self.CalcType.PA_ENCODER:
            return Translation(self._within_sequences, 4 + has_mask)
        return Translation(self._with_cache, 8 + has_mask, written=(3, 4))

    @property
    def _mask_kind(self) -> str:
        return self.mask_type.name.removeprefix("MASK_TYPE_")

    def _within_sequences(self, q: Operand, k: Operand, v: Operand, *rest: Operand) -> Operand:
        *mask, lengths = rest
        if len(lengths.shape) == 2:
            refuse("SelfAttentionParam with separate lengths for queries and keys")
        result = ops.packed_attention(
            *_by_head(self, q, k, v),
            lengths,
            scale=self.qk_scale,
            window=self.window_size or None,
            dtype=q.dtype,
            **self._masking(*mask),
        )
        return _shaped_like(q, result)

    def _with_cache(self, q: Operand, k: Operand, v: Operand, *rest: Operand) -> Operand:
        key_cache, value_cache, *mask, totals, lengths, layer = rest
        result = attend_to_layer(
            _by_head(self, q, k, v),
            (key_cache, value_cache),
            (totals, lengths, layer),
            scale=self.q_scale * self.qk_scale,
            is_decoding=self.calc_type is self.CalcType.DECODER,
            **self._masking(*mask),
        )
        return _shaped_like(q, result)

    def _masking(self, mask: Operand | None = None) -> dict[str, Any]:
        """Nothing, causal, or a mask to add to [batch, heads, queries, keys]."""
        if self._mask_kind in _CAUSAL:
            return {"causal": True}
        if mask is None:
            return {}
        if self._mask_kind == "ALIBI":
            return {"mask": mask[None] if len(mask.shape) == 3 else mask}
        if self.is_triu_mask and mask.shape == _COMPRESSED:
            return {"causal": True}
        if mask.dtype == "bfloat16":
            mask = ops.multiply(mask, _BLOCKED, dtype="float32")
        return {"mask": mask[:, None] if len(mask.shape) == 3 else mask}


class PagedAttentionParam(Param):
    QuantType, ScaleType, CompressType = _QuantType, _ScaleType, _CompressType
    CalcType = choices("CalcType", "UNDEFINED SPEC", "CALC_TYPE_")
    MaskType = choices("MaskType", "UNDEFINED MASK_TYPE_NORM MASK_TYPE_ALIBI MASK_TYPE_SPEC")

    head_num: int = 0
    qk_scale: float = 1.0
    kv_head_num: int = 0
    mask_type: Enum = MaskType.UNDEFINED
    batch_run_status_enable: bool = False
    quant_type: Enum = QuantType.TYPE_QUANT_UNQUANT
    out_data_type: Enum = AclDataType.ACL_DT_UNDEFINED
    has_quant_offset: bool = False
    compress_type: Enum = CompressType.COMPRESS_TYPE_UNDEFINED
    calc_type: Enum = CalcType.CALC_TYPE_UNDEFINED
    scale_type: Enum = ScaleType.SCALE_TYPE_TOR
    input_layout: Enum = InputLayout.TYPE_BSND

    def _translated(self) -> Translation:
        self._require_defaults("batch_run_status_enable", "quant_type", "out_data_type")
        self._require_defaults("has_quant_offset", "compress_type", "calc_type", "scale_type")
        self._require_defaults("input_layout")
        _require_heads(self)
        if self.mask_type is self.MaskType.MASK_TYPE_SPEC:
            self._refuse("mask_type")
        return Translation(self._decode, 5 + (self.mask_type is not self.MaskType.UNDEFINED))

    def _decode(
        self,
        query: Operand,
        keys: Operand,
        values: Operand,
        table: Operand,
        lengths: Operand,
        mask: Operand | None = None,
    ) -> Operand:
        heads = query.shape[1:-1], keys.shape[2:-1]
        fits = heads == ((self.head_num,), (self.kv_head_num or self.head_num,))
        self._require(fits, "head_num", "it and kv_head_num must match the query and the caches")
        if mask is not None and len(mask.shape) == 3:
            mask = mask[None] if self.mask_type is self.MaskType.MASK_TYPE_ALIBI else mask[:, None]
        arguments = query[:, None], keys, values, lengths - 1, table, mask, self.qk_scale
        return ops.cached_attention(*arguments, dtype=query.dtype)[:, 0]


class ReshapeAndCacheParam(Param):
    CompressType = _CompressType
    KvCacheCfg = choices("KvCacheCfg", "K_CACHE_V_CACHE K_CACHE_V_BYPASS")

    compress_type: Enum = CompressType.COMPRESS_TYPE_UNDEFINED
    kv_cache_cfg: Enum = KvCacheCfg.K_CACHE_V_CACHE

    def _translated(self) -> Translation:
        self._require_defaults("compress_type", "kv_cache_cfg")
        return Translation(self._store, inputs=5, outputs=2, written=(2, 3))

    def _store(
        self, key: Operand, value: Operand, keys: Operand, values: Operand, slots: Operand
    ) -> tuple[Operand, Operand]:
        return ops.write_slots(keys, key, slots), ops.write_slots(values, value, slots)


def _require_heads(param: SelfAttentionParam | PagedAttentionParam) -> None:
    param._require(param.head_num > 0, "head_num", "set it to the number of query heads")
    divides = param.kv_head_num >= 0 and param.head_num % (param.kv_head_num or 1) == 0
    param._require(divides, "kv_head_num", "it must divide head_num")


def _by_head(param: SelfAttentionParam, *tensors: Operand) -> list[Operand]:
    """Query, key and value as [tokens, heads, size]."""
    groups = param.kv_head_num or param.head_num
    parts = []
    for x, heads in zip(tensors, (param.head_num, groups, groups), strict=True):
        if len(x.shape) == 2 and x.shape[1] % heads == 0:
            parts.append(ops.reshape(x, [x.shape[0], heads, -1]))
        elif len(x.shape) in (3, 4) and x.shape[-2] == heads:
            parts.append(ops.reshape(x, [-1, heads, x.shape[-1]]))
        else:
            fix = "check head_num and kv_head_num"
            raise Misuse(f"a tensor of shape {list(x.shape)} does not have {heads} heads", fix=fix)
    return parts


def _shaped_like(query: Operand, result: Operand) -> Operand:
    """Heads keep an axis of their own only where the query has three axes."""
    leading = query.shape[:-2] if len(query.shape) == 4 else query.shape[:-1]
    return ops.reshape(result, [*leading, -1])
