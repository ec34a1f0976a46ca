"""One generation, from its prompt to its completion."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tilecast.errors import InputError
from tilecast.ir.dtypes import Array
from tilecast.pipelines.activations import log_softmax
from tilecast.pipelines.generation.decoder import Tile
from tilecast.pipelines.generation.detokenizer import Detokenizer
from tilecast.pipelines.generation.penalties import adjust
from tilecast.pipelines.generation.sampling import choose, likeliest
from tilecast.pipelines.generation.settings import GenerationSettings
from tilecast.pipelines.tokenizer import Tokenizer
from tilecast.runtime.kv_cache.sequences import CachedSequence

FinishReason: TypeAlias = Literal["stop", "length"]
# Takes the scores of the next token, which it changes in place, and the tokens generated so far.
Constraint: TypeAlias = Callable[[Array, Sequence[int]], None]

_LOOKED_UP = 3, 2  # lengths of the text's ending that prompt lookup seeks earlier on


class Logprob(NamedTuple):
    """As the model gave it, before any penalty or temperature."""

    token: int
    logprob: float
    likeliest: list[tuple[int, float]]


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: list[int]  # with the one that ended it
    finish_reason: FinishReason
    prompt_tokens: int
    cached_tokens: int = 0  # of the prompt, which an earlier generation had read
    logprobs: list[Logprob] | None = None


class Job:
    """A scheduler advances it. Its owner takes `pieces` of text until it `is_done`."""

    def __init__(
        self,
        prompt: Sequence[int],
        settings: GenerationSettings,
        tokenizer: Tokenizer,
        encode: Callable[[], Array] | None = None,
    ) -> None:
        """`encode` gives the encoder's states, in a model that has one."""
        self.tokens, self.prompted, self.settings = [*prompt], len(prompt), settings
        self.encode = encode
        self.constraint: Constraint | None = None  # its owner may set this before it runs
        self.tiles: Sequence[Tile] = ()  # of the images in its prompt
        self.pieces: deque[str] = deque()
        self.logprobs: list[Logprob] = []
        # Its owner may make this a list, which then gets the prompt's, from the second token on.
        self.prompt_logprobs: list[Logprob] | None = None
        self.finish_reason: FinishReason | None = None
        self.error: BaseException | None = None
        self.is_cancelled = False  # its owner may set this at any time
        self.cached_tokens = self.encoder_tokens = 0
        self.sequence: CachedSequence | None = None  # these two are the scheduler's
        self.encoded: Array | None = None
        self._detokenizer = Detokenizer(tokenizer, settings.stop)
        seed = None if settings.seed is None else int(settings.seed) % 2**64
        self._random = np.random.default_rng(seed)

    @property
    def is_done(self) -> bool:
        return self.finish_reason is not None or self.error is not None or self.is_cancelled

    @property
    def generated(self) -> list[int]:
        return self.tokens[self.prompted :]

    @property
    def keys(self) -> list[int]:
        """All that its KV cache follows from: the tokens, with each tile's key in its places."""
        keys = self.tokens.copy()
        for tile in self.tiles:
            keys[tile.start : tile.stop] = [tile.key] * (tile.stop - tile.start)
        return keys

    @property
    def reusable_keys(self) -> list[int]:
        """Those that need not be read for the next logits. A tile is read whole."""
        if self.prompt_logprobs is not None and self.is_scoring:
            return self.keys[: len(self.prompt_logprobs)]
        ends_in_tile = self.tiles and self.tiles[-1].stop == len(self.tokens)
        return self.keys[: self.tiles[-1].start if ends_in_tile else -1]

    @property
    def is_scoring(self) -> bool:
        return self.prompt_logprobs is not None and len(self.prompt_logprobs) < self.prompted - 1

    def continue_text(self) -> None:
        """Before it runs: spell its text as the rest of the prompt's, and not as a new one."""
        self._detokenizer.follow(self.tokens)

    def score(self, start: int, rows: Array) -> None:
        """Takes the logits after each of some tokens of the prompt, from that place on."""
        assert self.prompt_logprobs is not None
        self.prompt_logprobs[start:] = [*map(self._logprob, self.tokens[start + 1 :], rows)]

    def completion(self) -> Completion:
        if self.error is not None:
            raise self.error
        assert self.finish_reason is not None
        return Completion(
            self._detokenizer.text,
            self.generated,
            self.finish_reason,
            self.encoder_tokens or self.prompted,
            self.cached_tokens,
            None if self.settings.logprobs is None else self.logprobs,
        )

    def advance(self, logits: Array) -> int:
        """Choose the next token."""
        scores = logits if self.settings.logprobs is None else logits.copy()
        adjust(scores, self.tokens, self.prompted, self.settings)
        if self.constraint:
            self.constraint(scores, self.generated)
        token = choose(scores, self.settings, self._random)
        if self.settings.logprobs is not None:
            self.logprobs.append(self._logprob(token, logits))
        self.append(token)
        return token

    def _logprob(self, token: int, logits: Array) -> Logprob:
        logs, count = log_softmax(logits), self.settings.logprobs
        if np.isnan(logs[token]):
            raise InputError("the model gives logits that are not finite", fix="check its weights")
        top = [(int(at), float(logs[at])) for at in likeliest(logs, count)] if count else []
        return Logprob(token, float(logs[token]), top)

    def append(self, token: int) -> None:
        self.tokens.append(token)
        piece = self._detokenizer.add(token)
        has_ended = token in self.settings.eos_token_id
        is_full = len(self.tokens) - self.prompted >= self.settings.max_new_tokens
        if has_ended or is_full:
            piece += self._detokenizer.finish()
        if piece:
            self.pieces.append(piece)
        if has_ended or self._detokenizer.has_stopped:  # last, as another thread may be watching
            self.finish_reason = "stop"
        elif is_full:
            self.finish_reason = "length"

    def draft(self) -> list[int]:
        """What followed when the text last ended as it does now: a guess at the next tokens."""
        room = self.prompted + self.settings.max_new_tokens - len(self.tokens) - 1
        if (count := min(self.settings.prompt_lookup, room)) <= 0:
            return []
        tokens = np.array(self.tokens)
        for size in (it for it in _LOOKED_UP if it < len(tokens)):
            earlier = np.lib.stride_tricks.sliding_window_view(tokens[:-1], size)
            if len(found := np.flatnonzero((earlier == tokens[-size:]).all(1))):
                return self.tokens[found[-1] + size :][:count]
        return []
