"""`RazorFusionAttentionParam`, and `FaUpdateParam`, which joins attention to parts of the keys."""

from enum import Enum

from tilecast import ops
from tilecast.compat.refusals import Misuse
from tilecast.compat.torch_atb.param import Operand, Param, Translation, choices

_BLOCK = 128  # tokens; the band of an image is a whole number of these wide


class RazorFusionAttentionParam(Param):
    """A sequence is several images and then text. Between images, a token sees only a band."""

    head_num: int = 1
    kv_head_num: int = 1
    qk_scale: float = 1.0
    razor_len: int = 0
    pre_tokens: int = 0
    next_tokens: int = 0
    tile_q: int = 0
    tile_kv: int = 0
    text_q_len: int = 0
    text_kv_len: int = 0

    def _translated(self) -> Translation:
        self._require_defaults("head_num", "kv_head_num")
        for name in ("razor_len", "tile_q", "tile_kv", "text_q_len", "text_kv_len"):
            self._require(getattr(self, name) >= 0, name, "it cannot be negative")
        for name in ("pre_tokens", "next_tokens"):
            self._require(getattr(self, name) % _BLOCK == 0, name, f"give a multiple of {_BLOCK}")
        return Translation(self._attend, 3)

    def _attend(self, query: Operand, key: Operand, value: Operand) -> Operand:
        rows, is_text_row = self._blocks(self.tile_q, self.text_q_len, query)
        columns, is_text_column = self._blocks(self.tile_kv, self.text_kv_len, key)
        ahead = columns - rows[:, None]
        is_near = (-self.pre_tokens // _BLOCK < ahead) & (ahead < self.next_tokens // _BLOCK)
        tensors = (
            ops.reshape(x, [-1, places.shape[0], 1, x.shape[-1]])
            for x, places in ((query, rows), (key, columns), (value, columns))
        )
        keep = is_near | is_text_row[:, None] | is_text_column
        return ops.reshape(ops.attention(*tensors, keep, self.qk_scale), query.shape)

    def _blocks(self, images: int, text: int, like: Operand) -> tuple[Operand, Operand]:
        """For each token of a sequence, its block within its image, and whether it is text."""
        length = self.razor_len * images + text
        if not like.shape or not length or like.shape[0] % length:
            raise Misuse(f"a tensor of shape {list(like.shape)} is not sequences of {length}")
        places = ops.arange(length, like=like)
        within = ops.remainder(places, max(self.razor_len, 1))
        return ops.floor_divide(within, _BLOCK), places >= length - text


class FaUpdateParam(Param):
    FaUpdateType = choices("FaUpdateType", "DECODE_UPDATE")

    fa_update_type: Enum = FaUpdateType.DECODE_UPDATE
    sp: int = 1

    def _translated(self) -> Translation:
        return Translation(self._join, 2)

    def _join(self, log_sums: Operand, parts: Operand) -> Operand:
        fits = len(parts.shape) == 3 and log_sums.shape == parts.shape[:2] == (
            self.sp,
            parts.shape[1],
        )
        self._require(fits, "sp", "give tensors of [sp, rows] and [sp, rows, head size]")
        return ops.sum(ops.softmax(log_sums, 0)[..., None] * parts, 0)
