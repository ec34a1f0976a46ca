"""The text of a generation as it grows: whole characters only, and none of a stop string."""

from collections.abc import Sequence

from tilecast.pipelines.tokenizer import Tokenizer

_BROKEN = "\N{REPLACEMENT CHARACTER}"  # what the first bytes of a character decode to
_LONGEST_WAIT = 16  # tokens; by then the model has plainly given that character itself


class Detokenizer:
    """A token's spelling depends on its neighbours, so each is decoded after the last few."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        self._context: list[int] = []
        self._waiting: list[int] = []
        self._spelled = ""
        self.text, self.has_stopped = "", False  # the text that is settled

    def follow(self, tokens: Sequence[int]) -> None:
        """The text goes on from these, so its first token keeps the space that opens it."""
        self._context = [*tokens]

    def add(self, token: int) -> str:
        """Gives what that adds to the text."""
        self._waiting.append(token)
        piece = self._piece()
        if not piece or (piece.endswith(_BROKEN) and len(self._waiting) < _LONGEST_WAIT):
            return ""
        self._spelled += piece
        self._context, self._waiting = self._waiting, []
        return self._settle(is_last=False)

    def finish(self) -> str:
        """Gives what was held back."""
        if self.has_stopped:
            return ""
        self._spelled += self._piece()
        self._waiting = []
        return self._settle(is_last=True)

    def _piece(self) -> str:
        spell = self._tokenizer.spelled
        return spell(self._context + self._waiting)[len(spell(self._context)) :]

    def _settle(self, is_last: bool) -> str:
        whole, known = self._tokenizer.cleaned(self._spelled), len(self.text)
        if found := [at for stop in self._stops if (at := whole.find(stop, known)) >= 0]:
            end, self.has_stopped = min(found), True
        elif is_last:
            end = len(whole)
        else:
            end = max(len(whole) - self._tokenizer.unsettled, known)
            if self._stops:
                end = next((at for at in range(known, end) if self._may_stop(whole[at:end])), end)
        self.text = whole[:end]
        return whole[known:end]

    def _may_stop(self, tail: str) -> bool:
        return any(stop.startswith(tail) for stop in self._stops)
