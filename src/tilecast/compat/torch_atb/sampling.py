"""Operations that pick tokens or experts. A seed gives the same draws at every call."""

from collections.abc import Sequence
from enum import Enum

from tilecast import ops
from tilecast.compat.refusals import Misuse
from tilecast.compat.torch_atb.param import Operand, Param, Translation, choices
from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.vocabulary.definition import lifted
from tilecast.ir import ops as ir
from tilecast.ir.dtypes import F32, U64
from tilecast.ir.graph import Value
from tilecast.library import randomness

_NO_CHANCE = -9999.0  # the logarithm that stands for a token which cannot be picked
_MOST_SAMPLES = 64


def _uniform_rows(like: Cell, seeds: Sequence[int], rows: int, columns: int) -> Value:
    """So many rows for each seed."""
    starts = (ir.constant(seed % 2**32, U64) for seed in seeds)
    return ir.concat([randomness.uniform(start, (rows, columns), F32) for start in starts], 0)


_draws = lifted(_uniform_rows, "draws")


class MultinomialParam(Param):
    num_samples: int = 1
    rand_seed: int = 0

    def _translated(self) -> Translation:
        fix = f"take 1 to {_MOST_SAMPLES}"
        self._require(0 < self.num_samples <= _MOST_SAMPLES, "num_samples", fix)
        return Translation(self._sample)

    def _sample(self, chances: Operand) -> Operand:
        totals = ops.cumsum(_matrix(chances), 1, dtype="float32")
        drawn = _draws(totals, [self.rand_seed], totals.shape[0], self.num_samples) * totals[:, -1:]
        return ops.sum(totals[:, None, :-1] <= drawn[..., None], -1, dtype="int32")


class TopkToppSamplingParam(Param):
    TopkToppSamplingType = choices(
        "TopkToppSamplingType",
        "SAMPLING_UNDEFINED SINGLE_TOPK_SAMPLING BATCH_TOPK_MULTINOMIAL_SAMPLING "
        "BATCH_TOPK_EXPONENTIAL_SAMPLING BATCH_TOPK_MULTINOMIAL_LOGPROBS_SAMPLING "
        "BATCH_TOPK_EXPONENTIAL_LOGPROBS_SAMPLING",
        start=-1,
    )

    topk_topp_sampling_type: Enum = TopkToppSamplingType.SINGLE_TOPK_SAMPLING
    rand_seeds: Sequence[int] = ()
    rand_seed: int = 0
    topk: int = 100
    log_probs_size: int = 0

    def _translated(self) -> Translation:
        kind = self.topk_topp_sampling_type.name
        if kind == "SAMPLING_UNDEFINED":
            self._refuse("topk_topp_sampling_type")
        if kind == "SINGLE_TOPK_SAMPLING":
            return Translation(self._with_one_k, 2, 2)
        if kind == "BATCH_TOPK_MULTINOMIAL_SAMPLING":
            return Translation(self._with_seeds, 3, 2)
        return Translation(self._with_noise, 4, 2 + ("LOGPROBS" in kind))

    def _with_one_k(self, chances: Operand, top_p: Operand) -> tuple[Operand, ...]:
        fits = 0 < self.topk <= _matrix(chances).shape[1]
        self._require(fits, "topk", "keep it from 1 to the number of tokens")
        best, tokens = ops.top_k(chances, self.topk)
        totals = ops.cumsum(best, 1, dtype="float32")
        drawn = _draws(totals, [self.rand_seed], totals.shape[0], 1)
        return _at(_place_drawn(totals, totals < top_p, drawn), tokens, best)

    def _with_seeds(self, chances: Operand, top_k: Operand, top_p: Operand) -> tuple[Operand, ...]:
        fits = len(self.rand_seeds) == _matrix(chances).shape[0]
        self._require(fits, "rand_seeds", "give one for each row")
        drawn = _draws(ops.cast(top_p, "float32"), self.rand_seeds, 1, 1)
        return self._with_noise(chances, top_k, top_p, drawn)

    def _with_noise(
        self, chances: Operand, top_k: Operand, top_p: Operand, noise: Operand
    ) -> tuple[Operand, ...]:
        """As in ATB, `top_k` is the place of the last token that is kept, counted from 0."""
        kind = self.topk_topp_sampling_type.name
        best, tokens = ops.top_k(chances, _matrix(chances).shape[1])
        is_top = best >= ops.take_along_axis(best, top_k)
        totals = ops.cumsum(ops.where(is_top, best, 0), 1, dtype="float32")
        if "EXPONENTIAL" in kind:
            is_kept = is_top & (totals <= top_p)
            scores = ops.divide(ops.where(is_kept, best, 0), noise, dtype="float32")
            place = ops.argmax(scores, 1, keepdims=True)
        else:
            is_kept = totals < top_p
            place = _place_drawn(totals, is_kept, noise)
        if "LOGPROBS" not in kind:
            return _at(place, tokens, best)
        fits = 0 <= self.log_probs_size <= best.shape[1]
        self._require(fits, "log_probs_size", "keep it from 0 to the number of tokens")
        logarithms = ops.log(best / _kept_total(totals, is_kept))
        is_shown = is_kept | ops.equal(ops.arange(best.shape[1], like=best), 0)
        shown = ops.where(is_shown, logarithms, _NO_CHANCE)[:, : self.log_probs_size]
        return *_at(place, tokens, best), shown


class GatingParam(Param):
    topk_expert_num: int = 1
    cum_sum_num: int = 0
    cum_sum_int64: bool = False
    device_expert: Sequence[int] = ()

    def _translated(self) -> Translation:
        if self.device_expert:
            self._refuse("device_expert")
        if self.cum_sum_num <= 0:
            self._refuse("cum_sum_num")
        fits = 0 < self.topk_expert_num <= self.cum_sum_num
        self._require(fits, "topk_expert_num", "keep it from 1 to cum_sum_num")
        return Translation(self._by_expert, 2, 3)

    def _by_expert(self, experts: Operand, places: Operand) -> tuple[Operand, ...]:
        """The tokens in the order of their experts, where each expert's end, and their places."""
        if len(experts.shape) != 1 or places.shape != experts.shape:
            raise Misuse("the experts and their places must be vectors of one length")
        ordered = ops.gather(places, ops.argsort(experts))
        is_done = experts <= ops.arange(self.cum_sum_num, like=experts)[:, None]
        ends = ops.sum(is_done, 1, dtype="int64" if self.cum_sum_int64 else "int32")
        return ops.floor_divide(ordered, self.topk_expert_num), ends, ordered


def _matrix(chances: Operand) -> Operand:
    if len(chances.shape) != 2:
        raise Misuse(f"the chances have the shape {list(chances.shape)}", fix="give a matrix")
    return chances


def _kept_total(totals: Operand, is_kept: Operand) -> Operand:
    """The first token always counts."""
    return ops.take_along_axis(totals, ops.maximum(ops.sum(is_kept, 1, keepdims=True) - 1, 0))


def _place_drawn(totals: Operand, is_kept: Operand, drawn: Operand) -> Operand:
    return ops.sum(totals[:, :-1] < drawn * _kept_total(totals, is_kept), 1, keepdims=True)


def _at(place: Operand, tokens: Operand, chances: Operand) -> tuple[Operand, Operand]:
    return ops.take_along_axis(tokens, place, dtype="int32"), ops.take_along_axis(chances, place)
